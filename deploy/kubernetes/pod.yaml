# A patch with the settings that the pods of all four services share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # With service links, a Service named redis or kafka would add REDIS_* and KAFKA_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: pipeline, configMap: {name: shunt}}
      containers:
        - name: shunt
          image: shunt
          envFrom: [{secretRef: {name: shunt}}]
          volumeMounts: [{name: pipeline, mountPath: /etc/shunt, readOnly: true}]
          # A restart fixes nothing while Kafka or Redis is down, so this probe checks only that the
          # process responds.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
