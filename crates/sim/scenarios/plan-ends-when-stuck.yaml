about: A plan ends although two targets, in windows that take turns, wait for budgets that nothing will free.
runFor: 1d
targets:
  a: {labels: {site: x}, annotations: {waveguide.dev/time-zone: Asia/Tokyo}}
  b: {labels: {site: x}}
  gone: {labels: {site: x}}
objects:
- {kind: DisruptionBudget, name: one, spec: {per: site, maxUnavailable: 1}}
- {kind: MaintenanceWindow, name: w, spec: {open: [{start: "02:30", duration: 1h}]}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}]}}
events:
- {at: 1m, offline: gone}
- {at: 1h, plan: r}
