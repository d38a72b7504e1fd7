# Kafka, InfluxDB 2, Grafana and the two fedgauge services. docs/deployment.md says how to set the secrets.
name: fedgauge

x-fedgauge: &fedgauge
  build:
    context: ..
    dockerfile: infra/Dockerfile
  restart: unless-stopped
  stop_grace_period: 30s
  # Further FEDGAUGE_* settings, such as budgets and the alert webhook.
  env_file: [{ path: settings.env, required: false }]
  depends_on:
    kafka: { condition: service_healthy }
    influxdb: { condition: service_healthy }

x-stores: &stores
  FEDGAUGE_URL: kafka://kafka:29092
  FEDGAUGE_INFLUX_URL: http://influxdb:8086
  FEDGAUGE_INFLUX_TOKEN: ${INFLUX_TOKEN:?set it in infra/.env}

# Grafana's own InfluxDB login, which can only read. The prefix brings a short password up to InfluxDB's minimum.
x-grafana: &grafana
  FEDGAUGE_GRAFANA_INFLUX_USER: grafana
  FEDGAUGE_GRAFANA_INFLUX_PASSWORD: reader-${GRAFANA_PASSWORD:?set it in infra/.env}
  FEDGAUGE_GRAFANA_WEBHOOK: ${GRAFANA_WEBHOOK:-}

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.2.2
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: SERVICES://:29092,CONTROLLER://:29093,HOST://:9092
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:29092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *probe
      test: ["CMD", "/opt/kafka/bin/kafka-broker-api-versions.sh", "--bootstrap-server", "kafka:29092"]

  influxdb:
    image: &influxdb influxdb:2.7.12
    restart: unless-stopped
    environment:
      INFLUXD_REPORTING_DISABLED: "true"
      DOCKER_INFLUXDB_INIT_MODE: setup
      DOCKER_INFLUXDB_INIT_ORG: fedgauge
      DOCKER_INFLUXDB_INIT_BUCKET: fedgauge
      DOCKER_INFLUXDB_INIT_USERNAME: admin
      DOCKER_INFLUXDB_INIT_PASSWORD: ${INFLUX_PASSWORD:?set it in infra/.env}
      DOCKER_INFLUXDB_INIT_ADMIN_TOKEN: ${INFLUX_TOKEN:?set it in infra/.env}
    ports: ["127.0.0.1:8086:8086"]
    volumes: ["influxdb:/var/lib/influxdb2", "influxdb-config:/etc/influxdb2"]
    healthcheck:
      <<: *probe
      test: ["CMD", "influx", "ping", "--host", "http://127.0.0.1:8086"]

  processor:
    <<: *fedgauge
    command: ["process", "--heartbeat", "/tmp/alive"]
    environment: *stores
    healthcheck:
      <<: *probe
      test: ["CMD-SHELL", "find /tmp/alive -mmin -1 | grep -q ."]

  scorer:
    <<: *fedgauge
    command: ["serve", "--host", "0.0.0.0"]
    environment:
      <<: *stores
      FEDGAUGE_READ_TOKEN: ${FEDGAUGE_READ_TOKEN:?set it in infra/.env}
      FEDGAUGE_WRITE_TOKENS: '{"*": "${FEDGAUGE_WRITE_TOKEN:?set it in infra/.env}"}'
    ports: ["127.0.0.1:8750:8750"]
    volumes: ["alerts:/data"]
    healthcheck:
      <<: *probe
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/healthz')"]

  # Writes Grafana's data source, dashboards and rules, with the same thresholds as the scorer, and ends.
  provisioning:
    <<: *fedgauge
    restart: "no"
    command: ["grafana", "export", "/data", "--mounted-at", "/etc/grafana/provisioning"]
    environment:
      <<: *grafana
      FEDGAUGE_INFLUX_URL: http://influxdb:8086
    volumes: ["provisioning:/data"]

  # Makes Grafana's InfluxDB login, or brings its password up to date, and ends.
  reader:
    image: *influxdb
    entrypoint: ["bash", "-euo", "pipefail", "-c"]
    command:
      - |
        login=(--username "$$FEDGAUGE_GRAFANA_INFLUX_USER" --password "$$FEDGAUGE_GRAFANA_INFLUX_PASSWORD")
        bucket=$$(influx bucket list --name fedgauge --hide-headers | cut -f 1)
        influx v1 auth set-password "$${login[@]}" 2> /dev/null ||
          influx v1 auth create "$${login[@]}" --read-bucket "$$bucket"
    environment:
      <<: *grafana
      INFLUX_HOST: http://influxdb:8086
      INFLUX_ORG: fedgauge
      INFLUX_TOKEN: ${INFLUX_TOKEN:?set it in infra/.env}
    depends_on:
      influxdb: { condition: service_healthy }

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    environment:
      <<: *grafana
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in infra/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/fedgauge-fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["grafana:/var/lib/grafana", "provisioning:/etc/grafana/provisioning:ro"]
    depends_on:
      # Grafana reads its rules only when it starts.
      provisioning: { condition: service_completed_successfully, restart: true }
      reader: { condition: service_completed_successfully }
    healthcheck:
      <<: *probe
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:3000/api/health"]

volumes:
  alerts:
  provisioning:
  kafka:
  influxdb:
  influxdb-config:
  grafana:
