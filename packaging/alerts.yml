# Example alert rules for the metrics that ccsync writes to its metrics file.
groups:
  - name: ccsync
    rules:
      - alert: CcsyncDown
        expr: time() - ccsync_status_timestamp_seconds > 300 or ccsync_up == 0
        annotations:
          summary: ccsync on {{ $labels.instance }} is not running, or cannot write to its disk
      - alert: CcsyncProblem
        expr: ccsync_problems > 0
        for: 15m
        annotations:
          summary: ccsync status on {{ $labels.instance }} says what is wrong
      - alert: CcsyncBacklog
        expr: ccsync_backlog_age_seconds > 900
        annotations:
          summary: Runs wait for ClusterCockpit, whose metric store will soon have dropped their data
      - alert: CcsyncRefusedRuns
        expr: ccsync_refused_runs > 0
        annotations:
          summary: ClusterCockpit has refused runs; see ccsync status, then ccsync retry
      - alert: CcsyncConflicts
        expr: ccsync_conflict_runs > 0
        annotations:
          summary: ClusterCockpit has wrong records; see ccsync status, then ccsync resend --undelivered
      - alert: CcsyncIncompleteRuns
        expr: delta(ccsync_incomplete_runs{cause=~"gpu_not_in_map|no_topology|topology_differs"}[1h]) > 0
        annotations:
          summary: Runs go out without CPU or GPU ids ({{ $labels.cause }}); see ccsync check, then ccsync resend --incomplete
      - alert: CcsyncIdsNotTold
        expr: delta(ccsync_incomplete_runs{cause=~"gpus_not_told|cpus_not_told"}[1d]) > 100
        annotations:
          summary: The scheduler did not tell the ids of many runs ({{ $labels.cause }})
      - alert: CcsyncTokenExpires
        expr: ccsync_token_expiry_timestamp_seconds - time() < 14 * 86400
        annotations:
          summary: The API token of ccsync on {{ $labels.instance }} expires within two weeks
      - alert: CcsyncIdleGpus
        expr: ccsync_idle_gpus > 0
        for: 1h
        annotations:
          summary: Running jobs leave {{ $value }} GPUs idle; see ccsync waste --running
      - alert: CcsyncUnmeasuredGpus
        expr: ccsync_unmeasured_gpus > 0
        for: 2h
        annotations:
          summary: The load of {{ $value }} allocated GPUs is not measured; ccsync waste --running names the cause
