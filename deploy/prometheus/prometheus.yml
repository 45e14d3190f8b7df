# Finds the hubs through Consul. Without Consul, list them as docker/prometheus.yml does.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml, thresholds.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: binrelay # BinrelayDown looks for this name
    consul_sd_configs:
      - server: 127.0.0.1:8500
        services: [binrelay-metrics]
    relabel_configs:
      - source_labels: [__meta_consul_service_metadata_site]
        target_label: site
