# A cluster has one restow, so its objects have fixed names.

image:
  repository: restow
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicaCount: 2
# Where to serve metrics and probes. This address takes both IPv6 and IPv4, whichever the node has.
listenAddress: "[::]"
# More arguments of `restow run`, such as --qps=50.
extraArgs: []

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {cpu: "1", memory: 512Mi}

podAnnotations: {}
podLabels: {}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/name: restow}}
priorityClassName: ""

rbac:
  # The API groups that restow may work on. With none, it only reports which CRDs are due.
  groups: []
  # In place of groups, every kind. That includes Secrets and workloads, so restow's pod could take over the cluster.
  allKinds: false
  # Allows reports, and no migration.
  readOnly: false

# MigrationPolicy specs by name. With none, restow only reports.
#   flux:
#     crds: {names: ["*.toolkit.fluxcd.io"]}
#     retireDeprecatedAfter: 14d
policies: {}

# An admission policy that refuses to remove a version which is not removable. Kubernetes 1.30 or later.
guard:
  enabled: false

# Also search for owner references, Helm releases and admission rules that name a retiring version. This lets restow
# list and watch every kind, Secrets included, whatever rbac.groups says.
references:
  enabled: false

# A FlowSchema that lets other clients go first. Kubernetes 1.29 or later.
lowPriority:
  enabled: false

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}
  # Where your people can read docs/runbook.md. Each alert links to its section there.
  runbookUrl: docs/runbook.md

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
