apiVersion: skerry.dev/v1
kind: Cluster
name: site
hosts:
  - {ssh: host1, role: control-plane}
  - {ssh: host2}
  - {ssh: host3}
# Real hosts need none of this. The lab's see the machine's disk, and may not set its conntrack limits.
kubeadm:
  - kind: KubeletConfiguration
    imageGCHighThresholdPercent: 100
    evictionHard: {memory.available: 100Mi, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
  - kind: KubeProxyConfiguration
    conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
