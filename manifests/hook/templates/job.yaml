{{- if .Values.crds }}
{{- /* On a first install the CRDs do not exist yet. */}}
{{- $args := concat (list "migrate" "--ignore-missing" (print "--timeout=" .Values.timeout)) .Values.crds }}
{{- range .Values.retire }}
{{- $args = append $args (print "--retire=" .) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "restow-hook.name" . }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{- include "restow-hook.annotations" (list . -5) | nindent 4 }}
spec:
  # restow retries what can pass by itself.
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: {{ include "restow-hook.name" . }}
      restartPolicy: Never
      # Long enough for a slow rewrite, and for putting back entries that it has damaged.
      terminationGracePeriodSeconds: 120
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: restow
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ concat $args .Values.extraArgs | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
