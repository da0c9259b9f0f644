# Nothing here is urgent enough to wake anyone: the severities are warning and info.
groups:
  - name: restow
    rules:
      - alert: RestowStalled
        expr: max by (crd) (restow_crd_state{state="stalled"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.crd }} cannot go on until someone acts."
          runbook_url: docs/runbook.md#restowstalled
      - alert: RestowNoProgress
        expr: |
          max by (crd) (restow_crd_state{state=~"sweeping|retrying"}) == 1
          unless min by (crd) (delta(restow_objects_remaining[15m])) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The migration of {{ $labels.crd }} gets no further."
          runbook_url: docs/runbook.md#restownoprogress
      - alert: RestowDataAtRisk
        expr: sum by (crd) (restow_blockers{reason="WouldLoseData"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.crd }} hold values that their next write drops."
          runbook_url: docs/runbook.md#restowdataatrisk
      - alert: RestowApplyBroken
        expr: sum by (crd, version) (restow_stale_entries{standing="removed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server-side apply fails on objects of {{ $labels.crd }} whose entries name {{ $labels.version }}."
          runbook_url: docs/runbook.md#restowapplybroken
      - alert: RestowDeprecatedVersionWritten
        expr: sum by (crd, version, manager) (restow_stale_entries{standing="deprecated"}) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.manager }} last wrote {{ $labels.crd }} through the deprecated {{ $labels.version }}."
          runbook_url: docs/runbook.md#restowdeprecatedversionwritten
      - alert: RestowVersionReferenced
        expr: sum by (crd, version, reason) (restow_references) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "References keep {{ $labels.version }} of {{ $labels.crd }} from being removed: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#restowversionreferenced
      - alert: RestowUnprovenTrim
        expr: max by (crd) (restow_unproven_trim) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The stored versions of {{ $labels.crd }} were trimmed with no proof that its objects were rewritten."
          runbook_url: docs/runbook.md#restowunproventrim
      - alert: RestowAbsent
        expr: absent(restow_leader == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "restow is not running, is not scraped, or has no leader."
          runbook_url: docs/runbook.md#restowabsent
