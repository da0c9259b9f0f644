{{- define "restow-hook.name" -}}
{{ .Release.Name | trunc 56 | trimSuffix "-" }}-restow
{{- end }}

{{/* Takes the root context and a weight. Lighter hooks run first. */}}
{{- define "restow-hook.annotations" -}}
{{- if eq (first .).Values.hook "helm" -}}
{{- /* A rollback runs the hooks of the revision that it goes back to, with that one's CRDs. */ -}}
{{- $isSweep := or (first .).Values.crds (first .).Values.migrateResources -}}
helm.sh/hook: pre-install,pre-upgrade{{ if not $isSweep }},pre-rollback{{ end }}
helm.sh/hook-weight: {{ last . | quote }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- else if eq (first .).Values.hook "argocd" -}}
argocd.argoproj.io/hook: PreSync
argocd.argoproj.io/sync-wave: {{ last . | quote }}
argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
{{- else -}}
{}
{{- end }}
{{- end }}

{{/* The Job with its rights. Takes what both of those templates take. */}}
{{- define "restow-hook.objects" -}}
{{ include "restow-hook.rbac" . }}
---
{{ include "restow-hook.job" . }}
{{- end }}
