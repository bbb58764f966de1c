# Needs Kubernetes 1.30 or later, and three Secrets: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rctp

resources:
  - namespace.yaml
  - deployment.yaml
  - services.yaml
  - network-policy.yaml
  - disruption-budget.yaml

images:
  - name: rctp-gateway
    newName: registry.example/rctp-gateway
    newTag: 0.1.0

# The ConfigMap's name ends in a hash of the file, so a change of settings rolls the pods.
configMapGenerator:
  - name: rctp-settings
    files: [rctp.toml]
