# The four services. You must provide Kafka, Redis and the Secret "shunt": see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [ingest.yaml, router.yaml, offset-keeper.yaml, publisher.yaml, network-policy.yaml]
labels:
  - {pairs: {app.kubernetes.io/name: shunt}, includeSelectors: true}
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}
images:
  - {name: shunt, newName: registry.example.com/shunt, newTag: dev}
# A change to shunt.yaml changes the ConfigMap's name, which causes a rolling restart of the pods.
configMapGenerator:
  - {name: shunt, files: [shunt.yaml]}
