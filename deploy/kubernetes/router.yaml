apiVersion: apps/v1
kind: Deployment
metadata: {name: shunt-router}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: router}
  template:
    metadata:
      labels: {app.kubernetes.io/component: router}
    spec:
      containers:
        - name: shunt
          args: [router, --json-logs]
          ports:
            - {name: grpc, containerPort: 7402}
            - {name: metrics, containerPort: 7412}
          readinessProbe: {grpc: {port: 7402}, periodSeconds: 5, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: shunt-router}
spec:
  clusterIP: None # A headless Service, so that DNS returns the address of every replica.
  selector: {app.kubernetes.io/component: router}
  ports:
    - {name: grpc, port: 7402}
    - {name: metrics, port: 7412}
