# The ingests are a StatefulSet, because an ingest is named after its host. A restarted ingest that keeps its
# name resumes at once, and fences the transaction that it left open.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shunt-ingest}
spec:
  replicas: 2
  serviceName: shunt-ingest
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
    spec:
      containers:
        - name: shunt
          args: [ingest, --json-logs]
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: metrics, containerPort: 7411}
          readinessProbe: {grpc: {port: 7401}, periodSeconds: 5, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: shunt-ingest}
spec:
  clusterIP: None # A headless Service, so that DNS returns the address of every replica.
  selector: {app.kubernetes.io/component: ingest}
  ports:
    - {name: grpc, port: 7401}
    - {name: metrics, port: 7411}
