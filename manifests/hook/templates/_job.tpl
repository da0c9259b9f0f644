{{/* Takes `hook`, which is this chart's root context, `args`, and any `configMaps` and `podAnnotations`. */}}
{{- define "restow-hook.job" -}}
{{- $hook := .hook }}
{{- $args := append .args (print "--timeout=" $hook.Values.timeout) }}
{{- range $hook.Values.retire }}
{{- $args = append $args (print "--retire=" .) }}
{{- end }}
{{- $isHook := ne $hook.Values.hook "none" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "restow-hook.name" $hook }}
  namespace: {{ quote $hook.Release.Namespace }}
  annotations: {{- include "restow-hook.annotations" (list $hook -5) | nindent 4 }}
spec:
  {{- if $isHook }}
  # restow retries what can pass by itself, and the next upgrade makes the Job anew.
  backoffLimit: 0
  {{- else }}
  # Nothing makes a failed plain Job anew, so this one never fails. The kubelet runs a blocked
  # restow again, at most five minutes later.
  backoffLimit: 2147483647
  {{- end }}
  template:
    metadata:
      labels: {{ toJson $hook.Values.podLabels }}
      annotations: {{ merge (dict) (.podAnnotations | default dict) $hook.Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "restow-hook.name" $hook }}
      restartPolicy: {{ ternary "Never" "OnFailure" $isHook }}
      # Long enough for a slow rewrite, and for putting back entries that it has damaged.
      terminationGracePeriodSeconds: 120
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $hook.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: restow
          image: {{ printf "%s:%s" $hook.Values.image.repository ($hook.Values.image.tag | default $hook.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $hook.Values.image.pullPolicy }}
          args: {{ concat $args $hook.Values.extraArgs | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $hook.Values.resources | nindent 12 }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          {{- with .configMaps }}
          volumeMounts: [{name: release, mountPath: /release, readOnly: true}]
      volumes:
        - name: release
          projected:
            sources:
              {{- range . }}
              - configMap: {name: {{ . }}}
              {{- end }}
          {{- end }}
{{- end }}
