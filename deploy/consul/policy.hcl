# What the hub's token needs: consul acl policy create -name binrelay -rules @policy.hcl
service "binrelay" {
  policy = "write"
}

service "binrelay-metrics" {
  policy = "write"
}
