about: One zone is changed at a time, and at most two targets in it.
targets:
  a1: {labels: {zone: a}}
  a2: {labels: {zone: a}, takes: 8m}
  a3: {labels: {zone: a}}
  b1: {labels: {zone: b}}
  b2: {labels: {zone: b}}
objects:
- {kind: DisruptionBudget, name: zones, spec: {per: zone, maxUnavailable: 2, maxDomains: 1}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: "100%", expectedDuration: 5m}}
events:
- {at: 1m, why: a3}
- {at: 1m, why: b1}
