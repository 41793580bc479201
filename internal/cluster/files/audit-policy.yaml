# Who changed what, and who read a Secret. No bodies are logged, and no heartbeats.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    resources: [{group: "", resources: [secrets, pods/exec, pods/attach, pods/portforward, nodes/proxy]}]
  - level: None
    verbs: [get, list, watch]
  - level: None
    userGroups: [system:nodes]
    resources: [{group: "", resources: [nodes/status, pods/status]}]
  - level: None
    resources:
      - {group: "", resources: [events]}
      - {group: events.k8s.io}
      - {group: coordination.k8s.io}
      - {group: authorization.k8s.io}
  - level: Metadata
