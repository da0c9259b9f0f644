{{/* Takes `hook`, which is this chart's root context, and the `rules` as text. */}}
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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies]
    verbs: [list]
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $hook.Release.Namespace }}-{{ $name }}
  annotations: {{- $annotations }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $hook.Release.Namespace }}-{{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $hook.Release.Namespace }}}]
{{- end }}

{{/* Takes the names of CRDs, and the verbs on those CRDs themselves. */}}
{{- define "restow-hook.crd-rules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: {{ first . | toJson }}
  verbs: {{ last . | toJson }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions/status]
  resourceNames: {{ first . | toJson }}
  verbs: [patch]
{{- range first . }}
{{- $crd := splitn "." 2 . }}
- {apiGroups: [{{ quote $crd._1 }}], resources: [{{ quote $crd._0 }}], verbs: [get, list, patch]}
- {apiGroups: [{{ quote $crd._1 }}], resources: ["{{ $crd._0 }}/status"], verbs: [patch]}
{{- end }}
{{- end }}

{{/* Takes the names of CRDs. With these, the server judges their objects by the release's rules. */}}
{{- define "restow-hook.scratch-rules" -}}
{{- $groups := list }}
{{- range . }}
{{- $groups = append $groups (print (splitn "." 2 .)._1 ".scratch.restow.dev") | uniq }}
{{- end }}
{{- range $groups }}
- {apiGroups: [{{ quote . }}], resources: [drafts], verbs: [create]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: ["drafts.{{ . }}"]
  verbs: [get, create, patch, delete]
{{- end }}
{{- end }}

{{/* Takes resources and wildcards. It grants what `restow rbac --resource` prints. */}}
{{- define "restow-hook.resource-rules" -}}
- {apiGroups: [internal.apiserver.k8s.io], resources: [storageversions], verbs: [get]}
{{- range . }}
{{- $plural := splitList "." . | first }}
{{- $group := splitList "." . | rest | join "." }}
- {apiGroups: [{{ quote $group }}], resources: [{{ quote $plural }}], verbs: [get, list, patch]}
{{- if and (has $group (list "" "events.k8s.io")) (has $plural (list "events" "*")) }}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, patch]}
{{- end }}
{{- if eq $plural "*" }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
{{- else if contains "." $group }}
- {apiGroups: [{{ quote $group }}], resources: ["{{ $plural }}/status"], verbs: [patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [{{ quote . }}], verbs: [get]}
{{- end }}
{{- end }}
{{- end }}
