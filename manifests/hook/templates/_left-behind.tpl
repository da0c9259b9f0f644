{{/*
Takes this chart's root context and the names of the chart's CRDs. Fails if Helm would delete another
CRD that has objects. Helm looks this up with its own rights, so that the Job needs none to other CRDs.
*/}}
{{- define "restow-hook.refuse-deleting-crds" -}}
{{- $release := (first .).Release }}
{{- $staying := last . }}
{{- if $release.IsUpgrade }}
{{- range (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "").items }}
{{- $crd := . }}
{{- $marks := .metadata.annotations | default dict }}
{{- $holder := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
{{- $isKept := or (has .metadata.name $staying) (eq (get $marks "helm.sh/resource-policy") "keep") }}
{{- if and (deepEqual $holder (list $release.Namespace $release.Name)) (not $isKept) }}
{{- range .spec.versions }}
{{- if .served }}
{{- if (lookup (print $crd.spec.group "/" .name) $crd.spec.names.kind "" "").items }}
{{- fail (printf "Helm would delete the CRD %s with all its objects. To keep it, run `kubectl annotate --overwrite crd %s helm.sh/resource-policy=keep`. If the chart still has it, pass it to restow-hook.prepare too" $crd.metadata.name $crd.metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
