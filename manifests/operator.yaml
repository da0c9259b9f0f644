apiVersion: apps/v1
kind: Deployment
metadata:
  name: restow
  namespace: restow
  labels: {app.kubernetes.io/name: restow}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: restow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: restow}
    spec:
      serviceAccountName: restow
      # Long enough for a slow rewrite, and for putting back entries that it has damaged.
      terminationGracePeriodSeconds: 120
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: restow}}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: restow
          image: restow
          imagePullPolicy: IfNotPresent
          # With no CRD named here and no MigrationPolicy, it only reports.
          # The address takes both IPv6 and IPv4, whichever the node has.
          args: [run, "--listen=[::]:8080"]
          ports: [{name: metrics, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          # docs/performance.md has the measurements.
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: restow
  namespace: restow
  labels: {app.kubernetes.io/name: restow}
spec:
  selector: {app.kubernetes.io/name: restow}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
