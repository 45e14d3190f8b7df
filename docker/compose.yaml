# Two datacenters that both take writes to the database `shop`, and their monitoring.
# It is for trying things out: every password is `secret`, so ports are published on loopback only.
name: binrelay

x-mysql: &mysql
  image: mysql:8.4
  environment:
    MYSQL_ROOT_PASSWORD: secret
    MYSQL_INITDB_SKIP_TZINFO: "1"
  healthcheck:
    # Over TCP, which the image opens only once init.sql has run.
    test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=repl, --password=secret]
    interval: 2s
    start_period: 3m

x-hub: &hub
  build: {context: .., dockerfile: docker/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]

services:
  mysql-east:
    <<: *mysql
    command: --server-id=1 --gtid-mode=ON --enforce-gtid-consistency=ON
      --auto-increment-increment=2 --auto-increment-offset=1
    volumes: ["./init.sql:/docker-entrypoint-initdb.d/init.sql:ro", "mysql-east:/var/lib/mysql"]
    networks: [east]
    ports: ["127.0.0.1:13306:3306"]

  hub-east:
    <<: *hub
    depends_on: {mysql-east: {condition: service_healthy}}
    volumes: ["./hub-east.toml:/etc/binrelay/binrelay.toml:ro", "hub-east:/var/lib/binrelay"]
    networks: [east, wan]
    ports: ["127.0.0.1:13307:3307", "127.0.0.1:19307:9307"]

  mysql-west:
    <<: *mysql
    command: --server-id=2 --gtid-mode=ON --enforce-gtid-consistency=ON
      --auto-increment-increment=2 --auto-increment-offset=2
    volumes: ["./init.sql:/docker-entrypoint-initdb.d/init.sql:ro", "mysql-west:/var/lib/mysql"]
    networks: [west]
    ports: ["127.0.0.1:23306:3306"]

  hub-west:
    <<: *hub
    depends_on: {mysql-west: {condition: service_healthy}}
    volumes: ["./hub-west.toml:/etc/binrelay/binrelay.toml:ro", "hub-west:/var/lib/binrelay"]
    networks: [west, wan]
    ports: ["127.0.0.1:23307:3307", "127.0.0.1:29307:9307"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/prometheus:/etc/deploy/prometheus:ro
    networks: [wan]
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes: ["../deploy/prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]
    networks: [wan]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: secret
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/binrelay.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/binrelay.yml:ro
      - ../deploy/grafana:/etc/dashboards:ro
    networks: [wan]
    ports: ["127.0.0.1:3000:3000"]

# Only the hubs cross between the datacenters.
networks: {east: {}, west: {}, wan: {}}

volumes: {mysql-east: {}, mysql-west: {}, hub-east: {}, hub-west: {}}
