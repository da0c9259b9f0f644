# Lets the operator search every kind for references. That includes the content of Secrets, where Helm keeps its records.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: restow-references}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: restow-references}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: restow-references}
subjects: [{kind: ServiceAccount, name: restow, namespace: restow}]
