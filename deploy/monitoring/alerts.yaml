# Each rule aggregates over the replicas, so that a rebalance or a restart does not reset the rule's `for`
# timer.
groups:
  - name: shunt
    rules:
      - alert: ShuntLagging
        expr: |
          max by (pipeline, topic) (shunt_ingest_lag_seconds) > 120
            unless on (pipeline) shunt_ingest_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}"
          description: "`shunt status` shows each partition. If nothing is wrong, add replicas."

      - alert: ShuntPartitionHalted
        expr: max by (pipeline, topic, partition) (shunt_ingest_halted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has halted {{ $labels.topic }}/{{ $labels.partition }}"
          description: "It waits for a person. `shunt status` gives the cause and the command that mends it."

      - alert: ShuntFlowHeld
        expr: max by (pipeline) (shunt_ingest_held) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An ingest of {{ $labels.pipeline }} can deliver nothing"
          description: "A sink, a service or a table set is missing. Shunt keeps trying; `shunt status` says which."

      - alert: ShuntPaused
        expr: max by (pipeline) (shunt_ingest_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for an hour"
          description: "The source's retention runs on meanwhile. `shunt resume` ends the pause."

      # The rules above stop firing when no ingest is left to report metrics, so this rule covers that
      # case. It also fires for one day after a pipeline is removed on purpose.
      - alert: ShuntIngestGone
        expr: |
          count by (pipeline) (last_over_time(shunt_ingest_held[1d]))
            unless count by (pipeline) (shunt_ingest_held)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No ingest of {{ $labels.pipeline }} is running"
          description: "Or none can be scraped. Its log says why it stopped."

      # increase() misses what a process counted before its first scrape. The part after `or` covers
      # that case.
      - alert: ShuntDeadLetters
        expr: |
          sum by (pipeline) (
            increase(shunt_publisher_dead_letters_total[15m]) > 0
              or (shunt_publisher_dead_letters_total > 0 unless shunt_publisher_dead_letters_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has new dead letters"
          description: "Each one in the topic shunt.{{ $labels.pipeline }}.dead has its reason and its source position."

      - alert: ShuntRedisRebuilt
        expr: |
          sum by (pipeline) (
            increase(shunt_keeper_moves_total{cause="rebuild"}[15m]) > 0
              or (shunt_keeper_moves_total{cause="rebuild"} > 0 unless shunt_keeper_moves_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Redis lost the data of {{ $labels.pipeline }}"
          description: "Shunt rewrites it from what the source retains. Older rows need a new snapshot from the database."

      - alert: ShuntRoutesRefused
        expr: max by (pipeline) (shunt_router_reload_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The pipeline file of {{ $labels.pipeline }} has a mistake"
          description: "The routers keep their older routes, but no service could restart. Their log gives the line."
