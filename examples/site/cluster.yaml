apiVersion: skerry.dev/v1
kind: Cluster
name: site
hosts:
  - {ssh: host1, role: control-plane}
  - {ssh: host2}
  - {ssh: host3}
