# Maxwell's changes become one topic for each fact table and operation, and one
# Redis key for each dimension row. Two Redis sets say which table is which:
#
#   shunt tables add FACT:TABLES order_info order_detail
#   shunt tables add DIM:TABLES user_info base_province
pipeline: database-split
kafka: {brokers: ["${KAFKA_BROKERS:-127.0.0.1:9092}"]}
redis: {url: "${REDIS_URL:-redis://127.0.0.1:6379/0}"}

sources:
  - {topic: ODS_BASE_DB, format: maxwell}

routes:
  - name: facts
    tables_from: FACT:TABLES
    kafka: {topic: "DWD_{TABLE}_{OP}"}

  - name: dimensions
    tables_from: DIM:TABLES
    key_columns: [id] # The Spark job always uses the column id. Without this setting, {pk} is the table's own primary key.
    redis: {key: "DIM:{TABLE}:{pk}"}
