global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [../deploy/prometheus/alerts.yml, ../deploy/prometheus/thresholds.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: binrelay
    static_configs:
      - targets: ["hub-east:9307"]
        labels: {site: east}
      - targets: ["hub-west:9307"]
        labels: {site: west}
