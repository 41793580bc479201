# Rules for Prometheus. Each guard serves its metrics on port 9732, at /metrics.
groups:
  - name: skerry-guard
    rules:
      - alert: NodeUnderMemoryPressureWithNothingToEvict
        expr: skerry_guard_blocked == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The guard cannot relieve {{ $labels.instance }}. `skerry guard status` says why."}
      - alert: GuardEvictedAPod
        expr: increase(skerry_guard_evictions_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A pod used more memory than its node had. Its Events have the readings."}
      - alert: GuardCannotSee
        expr: rate(skerry_guard_bad_samples_total[10m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The guard on {{ $labels.instance }} skips most of its samples."}
