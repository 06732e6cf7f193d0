# A Prometheus rule file. docs/guides/monitoring.md has a runbook entry for each alert.
groups:
  - name: moorage
    rules:
      - alert: MoorageDown
        expr: absent(moorage_duty_active)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No replica of Moorage's reconciler is being scraped.}
      - alert: MoorageDutyNotDone
        expr: max by (duty) (moorage_duty_active) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The duty {{ $labels.duty }} is named, and no replica does it."}
      - alert: MoorageCannotWatch
        expr: max by (kind) (moorage_watch_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A replica cannot watch kind {{ $labels.kind }}, and does no duty meanwhile."}
      - alert: MoorageStockControllerActive
        expr: max by (controller) (moorage_stock_controller_active) == 1
        labels: {severity: critical}
        annotations: {summary: "Replace mode has stopped, because {{ $labels.controller }} is on."}
      - alert: MoorageVolumeStuck
        expr: max by (reason) (moorage_stuck{reason!~"NobodyHasDuty|PauseForgotten|EtcdRestored|EarlierDataKept"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} stuck, with the reason {{ $labels.reason }}. See moorage status -A."}
      - alert: MoorageEarlierDataWillBeErased
        expr: max(moorage_stuck{reason="EarlierDataKept"}) > 0
        labels: {severity: critical}
        annotations: {summary: "A pod runs on a new, empty volume, and the volume with its earlier data is going to be erased. See moorage status -A."}
      - alert: MoorageDiskFilling
        expr: max by (namespace) (moorage_filling_claims{level="filling"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Claims in namespace {{ $labels.namespace }} are about to be full. See moorage volumes -n {{ $labels.namespace }}."}
      - alert: MoorageDiskFull
        expr: max by (namespace) (moorage_filling_claims{level="full"}) > 0
        labels: {severity: critical}
        annotations: {summary: "Claims in namespace {{ $labels.namespace }} are full. See moorage volumes -n {{ $labels.namespace }}."}
      - alert: MoorageUsageUnknown
        expr: max(moorage_kubelets{state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Moorage cannot read {{ $value }} kubelets, so it does not see their disks fill. See moorage doctor."}
      - alert: MoorageNobodyHasDuty
        expr: max(moorage_stuck{reason="NobodyHasDuty"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Neither Moorage nor a stock sidecar provisions, or attaches. See moorage status."}
      - alert: MooragePauseForgotten
        expr: max(moorage_stuck{reason="PauseForgotten"}) > 0
        labels: {severity: warning}
        annotations: {summary: "Moorage has been paused for over an hour, with no end. See moorage resume --dry-run."}
      - alert: MoorageEtcdRestored
        expr: max(moorage_stuck{reason="EtcdRestored"}) > 0
        labels: {severity: warning}
        annotations: {summary: "etcd was restored from a backup, so Moorage erases nothing until an operator resumes it. See moorage status."}
      - alert: MoorageMachineFenced
        expr: sum(increase(moorage_fence_stops_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "Moorage has stopped a silent machine. See moorage history."}
      - alert: MoorageStepsFailing
        expr: max by (controller, reason) (moorage_oldest_wait_seconds{reason=~"Retrying|WriteRefused|IntentInert"}) > 900
        labels: {severity: warning}
        annotations: {summary: "The controller {{ $labels.controller }} has been held by {{ $labels.reason }} for over 15 minutes."}
      - alert: MoorageCloudDenied
        expr: sum by (operation) (increase(moorage_cloud_calls_total{result="Denied"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The cloud denies {{ $labels.operation }}."}
      - alert: MoorageCloudThrottled
        expr: sum(rate(moorage_cloud_calls_total{result="Throttled"}[5m])) / sum(rate(moorage_cloud_calls_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Over a quarter of the calls to the cloud are throttled.}
      - alert: MoorageFailoverHeld
        expr: max by (state) (moorage_failover_machines{state!="under_way"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A silent machine keeps its disks ({{ $labels.state }})."}
      - alert: MoorageDrift
        expr: max by (kind) (moorage_drift_findings) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A disk is not where the cluster has it ({{ $labels.kind }})."}
      - alert: MoorageOrphanDisks
        expr: max(moorage_orphan_disks) > 0
        for: 24h
        labels: {severity: info}
        annotations: {summary: Disks have this cluster's tags and no volume.}
      - alert: MoorageCertificateExpiring
        expr: min by (certificate) (moorage_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The webhook's {{ $labels.certificate }} certificate expires within two weeks."}
