apiVersion: apps/v1
kind: Deployment
metadata: {{- include "restow.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {app.kubernetes.io/name: restow}
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/name" "restow") .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if or .Values.rbac.groups .Values.rbac.allKinds }}
      {{- /* New pods use new rights at once. */}}
      {{- $_ := set $annotations "checksum/rbac" (toJson .Values.rbac | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: restow
      # Long enough for a slow rewrite, and for putting back entries that it has damaged.
      terminationGracePeriodSeconds: 120
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: restow
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- $host := .Values.listenAddress | trimAll "[]" }}
          {{- $args := list "run" (printf (ternary "--listen=[%s]:8080" "--listen=%s:8080" (contains ":" $host)) $host) }}
          {{- if (.Values.references).enabled }}
          {{- $args = append $args "--references" }}
          {{- end }}
          args: {{ concat $args .Values.extraArgs | toJson }}
          ports: [{name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata: {{- include "restow.metadata" (list . dict) | nindent 2 }}
spec:
  selector: {app.kubernetes.io/name: restow}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
