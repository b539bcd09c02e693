# Driven by tests/brokers/containers.py, which writes each node's settings, fills in the
# variables and starts only the nodes it needs. For a broker of your own, run `make broker`.
x-node: &node
  image: apache/kafka:${KAFKA_VERSION:?run make broker or make test}
  entrypoint: [bash, -ec]
  command:
    - |
      cd /opt/kafka/bin
      ./kafka-storage.sh format --ignore-formatted -t ${CLUSTER_ID:?} -c /config/$$NODE.properties
      export KAFKA_HEAP_OPTS="${JVM_OPTIONS:?}" KAFKA_JVM_PERFORMANCE_OPTS=-server
      exec ./kafka-server-start.sh /config/$$NODE.properties
  volumes:
    - ${CONFIG_FOLDER:?}:/config:ro
  healthcheck:
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9092"]
    interval: 2s
    timeout: 2s
    start_period: 60s

services:
  kafka-1:
    <<: *node
    environment: {NODE: 1}
    ports:
      - 127.0.0.1:${PLAINTEXT_PORT_1:-}:9092
      - 127.0.0.1:${PROXIED_PORT_1:-}:9097
      - 127.0.0.1:${SSL_PORT_1:-}:9095
      - 127.0.0.1:${SASL_PLAINTEXT_PORT_1:-}:9096
  kafka-2:
    <<: *node
    environment: {NODE: 2}
    ports:
      - 127.0.0.1:${PLAINTEXT_PORT_2:-}:9092
      - 127.0.0.1:${PROXIED_PORT_2:-}:9097
  kafka-3:
    <<: *node
    environment: {NODE: 3}
    ports:
      - 127.0.0.1:${PLAINTEXT_PORT_3:-}:9092
      - 127.0.0.1:${PROXIED_PORT_3:-}:9097
