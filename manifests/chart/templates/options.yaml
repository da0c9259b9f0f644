{{- range $name, $spec := .Values.policies }}
---
apiVersion: restow.dev/v1alpha1
kind: MigrationPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "restow.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.guard.enabled }}
---
{{ include "restow.copy" (list . "guard.yaml") }}
{{- end }}
{{- /* After `helm upgrade --reuse-values` from an older chart, the value is absent. */}}
{{- if (.Values.references).enabled }}
---
{{ include "restow.copy" (list . "references.yaml") }}
{{- end }}
{{- if .Values.lowPriority.enabled }}
---
{{ include "restow.copy" (list . "low-priority.yaml") }}
{{- end }}
