# promtool test rules deploy/monitoring/alerts_test.yaml
# Each series has one sample per minute. Each pipeline is named after what happens to it.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'shunt_ingest_held{pipeline="well"}', values: 0+0x70}
      - {series: 'shunt_ingest_halted{pipeline="well",topic="t",partition="0"}', values: 0+0x70}
      - {series: 'shunt_ingest_lag_seconds{pipeline="well",topic="t",partition="0"}', values: 1+0x70}
      - {series: 'shunt_publisher_dead_letters_total{pipeline="well"}', values: 7+0x70}
      - {series: 'shunt_keeper_moves_total{pipeline="well",cause="commit"}', values: 0+9x70}
      - {series: 'shunt_ingest_held{pipeline="blip"}', values: 0+0x68 1 1}
      - {series: 'shunt_ingest_held{pipeline="held"}', values: 0+0x60 1+0x9}
      - {series: 'shunt_ingest_held{pipeline="gone"}', values: 0+0x60 stale}
      - {series: 'shunt_ingest_halted{pipeline="halted",topic="t",partition="0"}', values: 0+0x60 1+0x9}
      - {series: 'shunt_ingest_lag_seconds{pipeline="slow",topic="t",partition="0"}', values: 0+10x70}
      - {series: 'shunt_ingest_lag_seconds{pipeline="paused",topic="t",partition="0"}', values: 0+60x70}
      - {series: 'shunt_ingest_paused{pipeline="paused"}', values: 1+0x70}
      - {series: 'shunt_publisher_dead_letters_total{pipeline="letter"}', values: 0+0x65 1+0x4}
      - {series: 'shunt_publisher_dead_letters_total{pipeline="letter-at-start"}', values: _x65 1+0x5}
      - {series: 'shunt_keeper_moves_total{pipeline="wiped",cause="rebuild"}', values: 0+0x65 4+0x4}
      - {series: 'shunt_keeper_moves_total{pipeline="wiped-at-start",cause="rebuild"}', values: _x65 4+0x5}
      - {series: 'shunt_router_reload_refused{pipeline="typo"}', values: 0+0x60 1+0x9}
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ShuntFlowHeld",pipeline="held"}', value: 1}
          - {labels: '{alertname="ShuntIngestGone",pipeline="gone"}', value: 1}
          - {labels: '{alertname="ShuntPartitionHalted",pipeline="halted"}', value: 1}
          - {labels: '{alertname="ShuntLagging",pipeline="slow"}', value: 1}
          - {labels: '{alertname="ShuntPaused",pipeline="paused"}', value: 1}
          - {labels: '{alertname="ShuntDeadLetters",pipeline="letter"}', value: 1}
          - {labels: '{alertname="ShuntDeadLetters",pipeline="letter-at-start"}', value: 1}
          - {labels: '{alertname="ShuntRedisRebuilt",pipeline="wiped"}', value: 1}
          - {labels: '{alertname="ShuntRedisRebuilt",pipeline="wiped-at-start"}', value: 1}
          - {labels: '{alertname="ShuntRoutesRefused",pipeline="typo"}', value: 1}
