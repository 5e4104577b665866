# The pipeline of deploy/compose.yaml. The routers pick up a saved change to the routes.
pipeline: shop
kafka: {brokers: ["kafka:19092"]}
redis: {url: "redis://redis:6379/0"}

sources:
  - {topic: ODS_BASE_DB, format: maxwell}

routes:
  - name: facts
    databases: [shop]
    tables_from: FACT:TABLES
    kafka: {topic: "DWD_{TABLE}_{OP}"}

  - name: dimensions
    databases: [shop]
    tables_from: DIM:TABLES
    redis: {key: "DIM:{TABLE}:{pk}"}

  # Every table of the mysql profile's database.
  - name: store
    databases: [store]
    redis: {key: "STORE:{TABLE}:{pk}"}

services:
  # Like this stack's Kafka and Redis, the services are open to the stack's network and the host's loopback.
  allow_unauthenticated: true
  # Compose's DNS gives the address of every replica for a service's name.
  ingest: {listen: ":7401", address: "ingest:7401", http: ":7411"}
  router: {listen: ":7402", address: "router:7402", http: ":7412"}
  offset-keeper: {listen: ":7403", address: "offset-keeper:7403", http: ":7413"}
  publisher: {listen: ":7404", address: "publisher:7404", http: ":7414"}
