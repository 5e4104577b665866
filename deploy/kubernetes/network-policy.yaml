# Only Shunt's own pods reach the APIs. Any pod may scrape, with the token.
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
