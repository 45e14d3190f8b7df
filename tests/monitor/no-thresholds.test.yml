rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: alerts that cannot fire say so
    interval: 1m
    alert_rule_test:
      - alertname: BinrelayThresholdsMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The lag and disk alerts cannot fire
              description: Add binrelay's thresholds.yml to Prometheus's rule_files.
