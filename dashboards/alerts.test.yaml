# For `promtool test rules`. In each case the CRD `bad` fires, and the others do not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'restow_crd_state{crd="bad", state="stalled"}', values: 1+0x60}
      - {series: 'restow_crd_state{crd="unselected", state="waiting"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: RestowStalled, eval_time: 10m}
      - alertname: RestowStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {crd: bad, severity: warning}
            exp_annotations:
              summary: bad cannot go on until someone acts.
              runbook_url: docs/runbook.md#restowstalled

  - interval: 1m
    input_series:
      - {series: 'restow_crd_state{crd="bad", state="retrying"}', values: 1+0x60}
      - {series: 'restow_objects_remaining{crd="bad"}', values: 7+0x60}
      - {series: 'restow_crd_state{crd="slow", state="sweeping"}', values: 1+0x60}
      - {series: 'restow_objects_remaining{crd="slow"}', values: 900-1x60}
      - {series: 'restow_crd_state{crd="unretired", state="waiting"}', values: 1+0x60}
      - {series: 'restow_objects_remaining{crd="unretired"}', values: 7+0x60}
    alert_rule_test:
      - {alertname: RestowNoProgress, eval_time: 20m}
      - alertname: RestowNoProgress
        eval_time: 50m
        exp_alerts:
          - exp_labels: {crd: bad, severity: warning}
            exp_annotations:
              summary: The migration of bad gets no further.
              runbook_url: docs/runbook.md#restownoprogress

  - interval: 1m
    input_series:
      - {series: 'restow_blockers{crd="bad", reason="WouldLoseData"}', values: 2+0x10}
      - {series: 'restow_blockers{crd="unretired", reason="StillServed"}', values: 2+0x10}
    alert_rule_test:
      - {alertname: RestowDataAtRisk, eval_time: 2m}
      - alertname: RestowDataAtRisk
        eval_time: 10m
        exp_alerts:
          - exp_labels: {crd: bad, severity: warning}
            exp_annotations:
              summary: Objects of bad hold values that their next write drops.
              runbook_url: docs/runbook.md#restowdataatrisk

  - interval: 1m
    input_series:
      - {series: 'restow_stale_entries{crd="bad", version="v0", standing="removed", manager="helm"}', values: 3+0x400}
      - {series: 'restow_stale_entries{crd="bad", version="v1", standing="deprecated", manager="ci"}', values: 3+0x400}
      - {series: 'restow_stale_entries{crd="due", version="v1", standing="served", manager="ci"}', values: 3+0x400}
    alert_rule_test:
      - {alertname: RestowApplyBroken, eval_time: 2m}
      - alertname: RestowApplyBroken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {crd: bad, version: v0, severity: warning}
            exp_annotations:
              summary: Server-side apply fails on objects of bad whose entries name v0.
              runbook_url: docs/runbook.md#restowapplybroken
      - {alertname: RestowDeprecatedVersionWritten, eval_time: 5h}
      - alertname: RestowDeprecatedVersionWritten
        eval_time: 390m
        exp_alerts:
          - exp_labels: {crd: bad, version: v1, manager: ci, severity: info}
            exp_annotations:
              summary: ci last wrote bad through the deprecated v1.
              runbook_url: docs/runbook.md#restowdeprecatedversionwritten

  - interval: 1m
    input_series:
      - {series: 'restow_references{crd="bad", version="v1", reason="InHelmRelease"}', values: 2+0x400}
      - {series: 'restow_references{crd="repaired", version="v1", reason="StillReferenced"}', values: 2+0x200 stale}
      - {series: 'restow_unproven_trim{crd="bad"}', values: 1+0x400}
      - {series: 'restow_unproven_trim{crd="proved"}', values: 1+0x40 0+0x360}
    alert_rule_test:
      - {alertname: RestowVersionReferenced, eval_time: 5h}
      - alertname: RestowVersionReferenced
        eval_time: 390m
        exp_alerts:
          - exp_labels: {crd: bad, version: v1, reason: InHelmRelease, severity: info}
            exp_annotations:
              summary: "References keep v1 of bad from being removed: InHelmRelease."
              runbook_url: docs/runbook.md#restowversionreferenced
      - {alertname: RestowUnprovenTrim, eval_time: 50m}
      - alertname: RestowUnprovenTrim
        eval_time: 70m
        exp_alerts:
          - exp_labels: {crd: bad, severity: warning}
            exp_annotations:
              summary: The stored versions of bad were trimmed with no proof that its objects were rewritten.
              runbook_url: docs/runbook.md#restowunproventrim

  # A leader for half an hour, then only standbys for half an hour, then nothing.
  - interval: 1m
    input_series:
      - {series: 'restow_leader{pod="a"}', values: 1+0x30 0+0x30}
      - {series: 'restow_leader{pod="b"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RestowAbsent, eval_time: 30m}
      - alertname: RestowAbsent
        eval_time: 55m
        exp_alerts: &absent
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: restow is not running, is not scraped, or has no leader.
              runbook_url: docs/runbook.md#restowabsent
      - {alertname: RestowAbsent, eval_time: 90m, exp_alerts: *absent}
