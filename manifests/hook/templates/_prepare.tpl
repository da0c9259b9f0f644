{{/*
For a template of the chart that includes this one. Takes that chart's root context, and its
manifests as text. The Job runs `restow upgrade --prepare` on the CRDs and Conversions among them.
*/}}
{{- define "restow-hook.prepare" -}}
{{- $hook := index (first .).Subcharts "restow-hook" }}
{{- if and $hook (or $hook.Values.crds $hook.Values.release $hook.Values.migrateResources) }}
{{- fail "restow-hook.prepare takes the place of the values crds, release and migrateResources" }}
{{- else if $hook }}
{{ include "restow-hook.prepare-objects" (list $hook (last .)) }}
{{- end }}
{{- end }}

{{/* Takes this chart's root context and the manifests. Each document gets a ConfigMap, which holds 1 MiB. */}}
{{- define "restow-hook.prepare-objects" -}}
{{- $hook := first . }}
{{- $crds := list }}
{{- $configMaps := list }}
{{- range regexSplit "(?m)^---" (last .) -1 }}
{{- $object := fromYaml . }}
{{- if $object.Error }}
{{- fail (print "restow-hook cannot read the manifests: " $object.Error) }}
{{- end }}
{{- range $object.items | default (list $object) }}
{{- $isCrd := eq (.kind | default "") "CustomResourceDefinition" }}
{{- if or $isCrd (and (eq (.kind | default "") "Conversion") (hasPrefix "restow.dev/" .apiVersion)) }}
{{- $name := printf "%s-%d" (include "restow-hook.name" $hook) (len $configMaps) }}
{{- if $isCrd }}
{{- $crds = append $crds .metadata.name }}
{{- end }}
{{- $configMaps = append $configMaps $name }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote $hook.Release.Namespace }}
  annotations: {{- include "restow-hook.annotations" (list $hook -10) | nindent 4 }}
data:
  {{ $name }}.json: {{ toJson . | toJson }}
---
{{- end }}
{{- end }}
{{- end }}
{{- if not $crds }}
{{- fail "restow-hook found no CRD in the manifests" }}
{{- end }}
{{- include "restow-hook.refuse-deleting-crds" (list $hook $crds) }}
{{- $args := list "upgrade" "--prepare" "--filename=/release" }}
{{- $rules := include "restow-hook.crd-rules" (list $crds (list "get" "patch")) }}
{{- $rules = print $rules "\n" (include "restow-hook.scratch-rules" $crds) }}
{{- $task := dict "hook" $hook "args" $args "rules" $rules "configMaps" $configMaps }}
{{- /* Another release makes another Job, which a GitOps controller then runs. */}}
{{- $_ := set $task "podAnnotations" (dict "restow.dev/release-checksum" (sha256sum (last .))) }}
{{ include "restow-hook.objects" $task }}
{{- end }}
