# The benchmark fills in {source} and {bed}, and adds the addresses.
sources:
  - {topic: "{source}", format: maxwell}
routes:
  - name: facts
    tables_from: FACT:TABLES
    kafka: {topic: "{bed}DWD_{TABLE}_{OP}"}
  - name: dimensions
    tables_from: DIM:TABLES
    redis: {key: "DIM:{TABLE}:{pk}"}
