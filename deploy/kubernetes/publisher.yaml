apiVersion: apps/v1
kind: Deployment
metadata: {name: shunt-publisher}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: publisher}
  template:
    metadata:
      labels: {app.kubernetes.io/component: publisher}
    spec:
      containers:
        - name: shunt
          args: [publisher, --json-logs]
          ports:
            - {name: grpc, containerPort: 7404}
            - {name: metrics, containerPort: 7414}
          readinessProbe: {grpc: {port: 7404}, periodSeconds: 5, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: shunt-publisher}
spec:
  clusterIP: None # A headless Service, so that DNS returns the address of every replica.
  selector: {app.kubernetes.io/component: publisher}
  ports:
    - {name: grpc, port: 7404}
    - {name: metrics, port: 7414}
