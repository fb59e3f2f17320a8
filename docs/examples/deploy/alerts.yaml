# Prometheus rules for nodes that are scraped under the job "writ".
groups:
  - name: writ
    rules:
      - alert: WritNodeDown
        expr: up{job="writ"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is down, or still starting. Read its log."}
      - alert: WritPartitionLeaderless
        expr: max by (job, partition) (writ_partition_led) == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Partition {{ $labels.partition }} has no leader, so its tenants get no answer. Run writ doctor."}
      - alert: WritLagging
        expr: writ_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.service }} service on {{ $labels.instance }} is far behind partition {{ $labels.partition }}."}
      - alert: WritSIEMLagging
        expr: max by (job, siem) (writ_siem_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "audit.siem[{{ $labels.siem }}] is more than 5 minutes behind. Run writ doctor."}
      - alert: WritUnknownOutcomes
        expr: max by (job) (writ_open_operations{state="outcome_unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Some outcomes are unknown, and may need a person. See writ inbox."}
      - alert: WritVerdictContradicted
        expr: max by (job) (writ_alarms) > 0
        labels: {severity: critical}
        annotations: {summary: "A late outcome contradicted a verdict, so an effect may have been made twice. See writ inbox."}
      - alert: WritCopyMissing
        expr: max by (job, partition) (writ_partition_copies) < 3
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Partition {{ $labels.partition }} is whole on fewer than three servers. Restart no other."}
      - alert: WritUpstreamUnserved
        expr: max by (job) (writ_upstreams_unserved) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No executor serves some upstream. writ doctor names it."}
      - alert: WritRefusingNewCalls
        expr: writ_room == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses new calls, for a full disk or an unsound cluster. Run writ doctor."}
      - alert: WritWriteFailed
        expr: writ_write_failed == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write to its data directory. Run writ doctor, and remove the cause; do not restart it."}
      - alert: WritArchiveUnavailable
        expr: writ_archive_unavailable == 1
        labels: {severity: critical}
        annotations: {summary: "An archive file of {{ $labels.instance }} is missing or corrupt. writ doctor says which."}
      - alert: WritDiskFilling
        expr: predict_linear(writ_disk_free_bytes[6h], 3 * 86400) < 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "At this rate the disk of {{ $labels.instance }} is full within three days."}
      - alert: WritCertificateExpiring
        expr: writ_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within two weeks."}
