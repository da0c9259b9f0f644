# A wildcard cannot leave anything out, so this reaches Secrets and workloads too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: restow-kinds}
    patch: |
      - {op: replace, path: /rules/0/apiGroups, value: ["*"]}
