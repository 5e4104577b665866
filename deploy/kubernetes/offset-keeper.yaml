apiVersion: apps/v1
kind: Deployment
metadata: {name: shunt-offset-keeper}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: offset-keeper}
  template:
    metadata:
      labels: {app.kubernetes.io/component: offset-keeper}
    spec:
      containers:
        - name: shunt
          args: [offset-keeper, --json-logs]
          ports:
            - {name: grpc, containerPort: 7403}
            - {name: metrics, containerPort: 7413}
          readinessProbe: {grpc: {port: 7403}, periodSeconds: 5, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: shunt-offset-keeper}
spec:
  clusterIP: None # A headless Service, so that DNS returns the address of every replica.
  selector: {app.kubernetes.io/component: offset-keeper}
  ports:
    - {name: grpc, port: 7403}
    - {name: metrics, port: 7413}
