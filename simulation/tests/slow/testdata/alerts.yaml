rule_files: [../../../../docs/examples/deploy/alerts.yaml]
evaluation_interval: 30s
tests:
  # What passes by itself wakes nobody, and neither does one node that is cut off. What lasts does.
  - interval: 1m
    input_series:
      - {series: 'writ_partition_led{job="writ",instance="a",partition="0"}', values: "0+0x60"}
      - {series: 'writ_partition_led{job="writ",instance="b",partition="0"}', values: "1+0x30 0+0x29"}
      - {series: 'writ_lag_entries{job="writ",instance="a",partition="0",service="audit"}', values: "50000+0x5 3+0x24 50000+0x29"}
      - {series: 'writ_open_operations{job="writ",instance="a",state="outcome_unknown"}', values: "2+0x5 0+0x24 1+0x29"}
    promql_expr_test:
      - {expr: 'count(count_over_time(ALERTS{alertstate="firing"}[30m])) or vector(0)', eval_time: 30m, exp_samples: [{labels: "{}", value: 0}]}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="WritPartitionLeaderless"}', value: 1}
          - {labels: '{alertname="WritLagging"}', value: 1}
          - {labels: '{alertname="WritUnknownOutcomes"}', value: 1}
