{{/* Takes `hook`, which is this chart's root context, `crds` and the `crdVerbs` on them. */}}
{{- define "restow-hook.rbac" -}}
{{- $hook := .hook }}
{{- $name := include "restow-hook.name" $hook }}
{{- $annotations := include "restow-hook.annotations" (list $hook -10) | nindent 4 -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $hook.Release.Namespace }}
  annotations: {{- $annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $hook.Release.Namespace }}-{{ $name }}
  annotations: {{- $annotations }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson .crds }}
    verbs: {{ toJson .crdVerbs }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: {{ toJson .crds }}
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies]
    verbs: [list]
  {{- range .crds }}
  {{- $crd := splitn "." 2 . }}
  - {apiGroups: [{{ quote $crd._1 }}], resources: [{{ quote $crd._0 }}], verbs: [get, list, patch]}
  - {apiGroups: [{{ quote $crd._1 }}], resources: ["{{ $crd._0 }}/status"], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $hook.Release.Namespace }}-{{ $name }}
  annotations: {{- $annotations }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $hook.Release.Namespace }}-{{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $hook.Release.Namespace }}}]
{{- end }}
