# The numbers that alerts.yml compares with. To keep them in Consul, see ../consul/thresholds.yml.ctmpl.
groups:
  - name: binrelay-thresholds
    rules:
      - record: binrelay:threshold:channel_lag_seconds
        expr: vector(30)
      - record: binrelay:threshold:reader_lag_seconds
        expr: vector(300)
      - record: binrelay:threshold:pipeline_lag_seconds
        expr: vector(60)
      - record: binrelay:threshold:subscription_lag_seconds
        expr: vector(3600)
      - record: binrelay:threshold:disk_free_percent
        expr: vector(10)
