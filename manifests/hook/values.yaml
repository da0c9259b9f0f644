# The release's manifests, as text. The Job runs `restow upgrade --prepare` on the CRDs among them.
# A chart that includes this one calls the template restow-hook.prepare instead.
release: ""
# Or the full names of CRDs, for `restow migrate`. The Job gets rights to its CRDs alone.
crds: []
# Or resources of any sort to store anew, as after a key rotation: plurals with their group, such as
# secrets or deployments.apps, or wildcards such as "*.apps".
migrateResources: []
# The versions that the upgrade drops or stops serving. A client that still writes one can fail from then on.
retire: []
# helm, argocd, or none for a plain Job.
hook: helm
# Below Helm's own default of five minutes, so that restow gets to say why it has not finished.
timeout: 4m
# More arguments of restow.
extraArgs: []

image:
  repository: restow
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# A service mesh needs to be told to leave the pod alone, or its sidecar keeps the Job from ending.
podLabels: {}
podAnnotations: {}
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {cpu: "1", memory: 512Mi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
