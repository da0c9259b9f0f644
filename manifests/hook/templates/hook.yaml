{{- if gt (len (compact (list .Values.release .Values.crds .Values.migrateResources))) 1 }}
{{- fail "set only one of release, crds and migrateResources" }}
{{- else if .Values.release }}
{{ include "restow-hook.prepare-objects" (list . .Values.release) }}
{{- else if .Values.crds }}
{{- /* On a first install the CRDs do not exist yet. */}}
{{- $args := concat (list "migrate" "--ignore-missing") .Values.crds }}
{{- $rules := include "restow-hook.crd-rules" (list .Values.crds (list "get")) }}
{{ include "restow-hook.objects" (dict "hook" . "args" $args "rules" $rules) }}
{{- else if .Values.migrateResources }}
{{- $args := list "migrate" (print "--resource=" (join "," .Values.migrateResources)) }}
{{- $rules := include "restow-hook.resource-rules" .Values.migrateResources }}
{{ include "restow-hook.objects" (dict "hook" . "args" $args "rules" $rules) }}
{{- end }}
