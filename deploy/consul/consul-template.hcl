# consul-template -config consul-template.hcl
# A value that is not a number fails the template, which leaves the last good file in place.
template {
  source      = "/etc/consul-template/thresholds.yml.ctmpl"
  destination = "/etc/prometheus/binrelay/thresholds.yml"

  exec {
    command = ["systemctl", "reload", "prometheus"]
  }
}
