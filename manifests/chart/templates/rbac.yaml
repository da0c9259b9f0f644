{{- /* The base's objects, in the release's namespace, with restow-kinds as the values say. */}}
{{- $verbs := ternary (list "get" "list" "watch") (list "get" "list" "watch" "patch") .Values.rbac.readOnly }}
{{- $groups := .Values.rbac.groups | default (list "none.restow.dev") }}
{{- if .Values.rbac.allKinds }}
{{- $groups = list "*" }}
{{- end }}
{{- $rules := list (dict "apiGroups" $groups "resources" (list "*") "verbs" $verbs) }}
{{- if and .Values.rbac.groups (not .Values.rbac.readOnly) }}
{{- $trim := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions/status") "verbs" (list "patch") }}
{{- $rules = append $rules $trim }}
{{- end }}
{{- range include "restow.copy" (list . "rbac.yaml") | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if and (eq $object.kind "ClusterRole") (eq $object.metadata.name "restow-kinds") }}
{{- $_ := set $object "rules" $rules }}
{{- end }}
{{- $_ := set $object.metadata "labels" (include "restow.labels" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
