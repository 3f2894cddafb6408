# A one-machine cluster. Run `sh infra/make-env.sh` once, then `docker compose up --wait`.
# Only the API is published, and only on loopback. docs/cluster.md says how to go on from here.
name: keelwatch

x-keelwatch: &keelwatch
  build:
    context: .
    dockerfile: infra/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  environment: &settings
    KEELWATCH_KAFKA: kafka:9092
    KEELWATCH_REDIS_URL: redis://:${REDIS_PASSWORD:?run sh infra/make-env.sh}@redis:6379/0
    KEELWATCH_CLICKHOUSE_URL: http://keelwatch:${CLICKHOUSE_PASSWORD:?run sh infra/make-env.sh}@clickhouse:8123
    # The keys and the signed checkpoints, which the API and every worker share.
    KEELWATCH_DATA: /var/lib/keelwatch
    KEELWATCH_CONFIG: /etc/keelwatch/keelwatch.toml
    KEELWATCH_JUDGE__API_KEY: ${JUDGE_API_KEY:-}
    HF_HOME: /var/cache/keelwatch
  volumes:
    - keys:/var/lib/keelwatch
    - models:/var/cache/keelwatch
    - ./infra/config:/etc/keelwatch:ro
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
    clickhouse: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/healthz', timeout=5)"]
    interval: 10s
    timeout: 10s
    start_period: 3m

services:
  api:
    <<: *keelwatch
    command: [keelwatch, serve, --host, 0.0.0.0, --port, "8750"]
    environment:
      <<: *settings
      KEELWATCH_API_KEY: ${KEELWATCH_API_KEY:?run sh infra/make-env.sh}
    ports:
      - 127.0.0.1:8750:8750

  worker:
    <<: *keelwatch
    command: [keelwatch, worker, --port, "8750"]
    deploy:
      replicas: 2

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # A lone broker has no replica to recover from, so it writes through to its disk.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 1m

  redis:
    image: redis:8
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?run sh infra/make-env.sh}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run sh infra/make-env.sh}
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  clickhouse:
    image: clickhouse/clickhouse-server:26.3
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: keelwatch
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run sh infra/make-env.sh}
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./infra/clickhouse/keelwatch.xml:/etc/clickhouse-server/config.d/keelwatch.xml:ro
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      start_period: 1m

volumes:
  keys:
  models:
  kafka:
  redis:
  clickhouse:
