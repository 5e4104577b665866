# The benchmark fills in {source} and {prefix}, and adds the addresses.
sources:
  - {topic: "{source}", format: maxwell}
routes:
  - name: facts
    tables_from: FACT:TABLES
    kafka: {topic: "{prefix}DWD_{TABLE}_{OP}"}
  - name: dimensions
    tables_from: DIM:TABLES
    redis: {key: "DIM:{TABLE}:{pk}"}
