# For deploy/compose.yaml, whose DNS gives the address of every replica.
global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: shunt
    dns_sd_configs:
      - {names: [ingest], type: A, port: 7411, refresh_interval: 5s}
      - {names: [router], type: A, port: 7412, refresh_interval: 5s}
      - {names: [offset-keeper], type: A, port: 7413, refresh_interval: 5s}
      - {names: [publisher], type: A, port: 7414, refresh_interval: 5s}
