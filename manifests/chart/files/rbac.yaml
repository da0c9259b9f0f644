apiVersion: v1
kind: ServiceAccount
metadata: {name: restow, namespace: restow}
---
# What the operator needs whichever kinds it works on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: restow}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # Where no mutating webhook or policy can match a kind, its objects need no dry run.
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies], verbs: [list]}
  - {apiGroups: [restow.dev], resources: [migrationpolicies], verbs: [get, list, watch]}
  - {apiGroups: [restow.dev], resources: [storagemigrations], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [restow.dev], resources: [removalguards], verbs: [list, watch, create, patch]}
  - {apiGroups: [restow.dev], resources: [migrationpolicies/status, storagemigrations/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # A policy's retireDeprecatedAfter asks how many writes the API server has counted.
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
# The kinds that the operator may work on. No kind has this group. `restow rbac GROUP...` prints a replacement.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: restow-kinds}
rules:
  - {apiGroups: [none.restow.dev], resources: ["*"], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: restow-lease, namespace: restow}
rules:
  # RBAC cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [restow], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: restow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: restow}
subjects: [{kind: ServiceAccount, name: restow, namespace: restow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: restow-kinds}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: restow-kinds}
subjects: [{kind: ServiceAccount, name: restow, namespace: restow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: restow-lease, namespace: restow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restow-lease}
subjects: [{kind: ServiceAccount, name: restow, namespace: restow}]
