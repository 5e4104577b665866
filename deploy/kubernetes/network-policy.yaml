# Only Shunt's own pods can reach the gRPC APIs. Any pod can reach the metrics port, but needs the token to
# scrape it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shunt}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: shunt}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: shunt}
    - ports: [{port: metrics}]
      from: [{namespaceSelector: {}}]
