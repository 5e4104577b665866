# Kafka, Redis, the four services and sample traffic. docs/deploy.md is the guide.
# No server here has a secret password, so every port is published on loopback only.
name: shunt

x-probe: &probe {interval: 5s, timeout: 5s, retries: 5, start_period: 120s}
x-ready: &ready {condition: service_healthy}

x-server: &server
  restart: unless-stopped
  logging: {driver: local} # This driver rotates the logs, unlike the default driver.

x-shunt: &shunt
  <<: *server
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The folder is mounted and not the file. An editor replaces the file when it saves, and a mount of the
  # file would keep the old version.
  volumes: ["./stack:/etc/shunt:ro"]
  depends_on: {kafka: *ready, redis: *ready}

x-example: &example
  <<: *shunt
  profiles: [search]
  volumes: ["./examples:/etc/shunt:ro"]
  environment:
    KAFKA_BROKERS: kafka:19092
    REDIS_URL: redis://redis:6379/0
    OPENSEARCH_URL: http://opensearch:9200

services:
  kafka:
    <<: *server
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: c2h1bnQtZGVtby1zdGFjaw
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With the default replication factors, groups and transactions would wait for three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    # The probe only opens the port. Kafka's own tools would start a JVM for each probe.
    healthcheck: {<<: *probe, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]}
    stop_grace_period: 30s

  redis:
    <<: *server
    image: redis:7.4.12-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck: {<<: *probe, test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]}

  # Docker picks the host's port for each replica, so that --scale works: `docker compose port router 7402`.
  ingest:
    <<: *shunt
    command: [ingest]
    ports: ["127.0.0.1::7401"]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, ingest]}
    # depends_on also makes Compose stop the ingest first, so that the other services can deliver its last
    # records.
    depends_on: {router: *ready, offset-keeper: *ready, publisher: *ready}

  router:
    <<: *shunt
    command: [router]
    ports: ["127.0.0.1::7402"]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, router]}

  offset-keeper:
    <<: *shunt
    command: [offset-keeper]
    ports: ["127.0.0.1::7403"]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, offset-keeper]}

  publisher:
    <<: *shunt
    command: [publisher]
    ports: ["127.0.0.1::7404"]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, publisher]}

  ui:
    <<: *shunt
    command: [ui, --listen, ":7400"]
    ports: ["127.0.0.1:${UI_PORT:-7400}:7400"]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, --url, "http://127.0.0.1:7400/healthz"]}

  traffic:
    <<: *shunt
    command: [demo, traffic, -c, /etc/shunt/shunt.yaml, --rate, "${TRAFFIC_RATE:-20}"]

  # --profile mysql: a change typed into the database "store" shows up in Redis.
  mysql:
    <<: *server
    profiles: [mysql]
    image: mysql:8.4.12
    command: [--server-id=1, --log-bin=binlog, --binlog-row-image=FULL]
    ports: ["127.0.0.1:${MYSQL_PORT:-3306}:3306"]
    volumes: ["mysql:/var/lib/mysql", "./stack/mysql.sql:/docker-entrypoint-initdb.d/store.sql:ro"]
    environment: {MYSQL_ROOT_PASSWORD: shunt}
    # The probe uses TCP. The temporary server that runs store.sql does not listen on TCP, so it does not
    # count as ready.
    healthcheck: {<<: *probe, test: [CMD, mysqladmin, ping, --host=127.0.0.1, --password=shunt]}

  maxwell:
    <<: *server
    profiles: [mysql]
    image: zendesk/maxwell:v1.45.0
    command:
      - bin/maxwell
      - --host=mysql
      - --user=maxwell
      - --password=maxwell
      - --producer=kafka
      - --kafka.bootstrap.servers=kafka:19092
      - --kafka_topic=ODS_BASE_DB
      - --producer_partition_by=primary_key
      - --metrics_type=http
    healthcheck: {<<: *probe, test: [CMD, curl, -fsS, "http://127.0.0.1:8080/healthcheck"]}
    depends_on: {kafka: *ready, mysql: *ready}

  # --profile search: an app's log is split, and each device's first visit of the day is indexed.
  opensearch:
    <<: *server
    profiles: [search]
    image: &opensearch opensearchproject/opensearch:3.5.0
    ports: ["127.0.0.1:${OPENSEARCH_PORT:-9200}:9200"]
    volumes: ["opensearch:/usr/share/opensearch/data"]
    environment:
      discovery.type: single-node
      # With the threshold enabled, a host disk that is 90% full blocks every write.
      cluster.routing.allocation.disk.threshold_enabled: "false"
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
    healthcheck: {<<: *probe, test: [CMD, curl, -fsS, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow&timeout=1s"]}

  index-template:
    profiles: [search]
    image: *opensearch
    entrypoint: [curl, -fsS, -XPUT, -H, "Content-Type: application/json", -d, "@/template.json"]
    command: ["http://opensearch:9200/_index_template/gmall_dau_info"]
    volumes: ["./examples/daily-active-users.index-template.json:/template.json:ro"]
    depends_on: {opensearch: *ready}

  log-traffic:
    <<: *example
    command: [demo, traffic, -c, /etc/shunt/log-split.yaml, --rate, "${TRAFFIC_RATE:-20}"]

  log-split:
    <<: *example
    command: [run, -c, /etc/shunt/log-split.yaml]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, -c, /etc/shunt/log-split.yaml]}

  daily-active-users:
    <<: *example
    command: [run, -c, /etc/shunt/daily-active-users.yaml]
    healthcheck: {<<: *probe, test: [CMD, shunt, health, -c, /etc/shunt/daily-active-users.yaml]}
    depends_on: {kafka: *ready, redis: *ready, index-template: {condition: service_completed_successfully}}

  # --profile metrics
  prometheus:
    <<: *server
    profiles: [metrics]
    image: prom/prometheus:v3.13.1
    command: [--config.file=/etc/shunt/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["prometheus:/prometheus", "./monitoring:/etc/shunt:ro"]
    healthcheck: {<<: *probe, test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]}

  grafana:
    <<: *server
    profiles: [metrics]
    image: grafana/grafana:13.2.3
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/shunt.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    healthcheck: {<<: *probe, test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]}
    depends_on: {prometheus: *ready}

volumes: {kafka: {}, redis: {}, mysql: {}, opensearch: {}, prometheus: {}, grafana: {}}
