# The variables come from the Secret "shunt".
pipeline: shop
kafka: {brokers: ["${KAFKA_BROKERS}"]}
redis: {url: "${REDIS_URL}"}

sources:
  - {topic: ODS_BASE_DB, format: maxwell}

routes:
  - {name: facts, tables_from: "FACT:TABLES", kafka: {topic: "DWD_{TABLE}_{OP}"}}
  - {name: dimensions, tables_from: "DIM:TABLES", redis: {key: "DIM:{TABLE}:{pk}"}}

services:
  token: ${SHUNT_TOKEN}
  # The token and the rows cross the pods' network unencrypted. See docs/security.md for services.tls.
  allow_cleartext_token: true
  ingest: {listen: ":7401", address: "shunt-ingest:7401", http: ":7411"}
  router: {listen: ":7402", address: "shunt-router:7402", http: ":7412"}
  offset-keeper: {listen: ":7403", address: "shunt-offset-keeper:7403", http: ":7413"}
  publisher: {listen: ":7404", address: "shunt-publisher:7404", http: ":7414"}
