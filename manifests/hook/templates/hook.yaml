{{- if and .Values.release .Values.crds }}
{{- fail "set either release or crds, not both" }}
{{- else if .Values.release }}
{{ include "restow-hook.prepare-objects" (list . .Values.release) }}
{{- else if .Values.crds }}
{{- /* On a first install the CRDs do not exist yet. */}}
{{- $args := concat (list "migrate" "--ignore-missing") .Values.crds }}
{{- $task := dict "hook" . "args" $args "crds" .Values.crds "crdVerbs" (list "get") }}
{{ include "restow-hook.rbac" $task }}
---
{{ include "restow-hook.job" $task }}
{{- end }}
