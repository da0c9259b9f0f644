apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - references.yaml
patches:
  - target: {kind: Deployment, name: restow}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --references}
