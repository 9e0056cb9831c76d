about: A rollback waits for the window. An emergency passes it and the budget, and still keeps to the routes.
start: 2026-03-02T23:00:00Z
targets: {pop: , a: , b: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: a}, {a: pop, b: b}]}}
- {kind: DisruptionBudget, name: one, spec: {maxUnavailable: 1}}
- {kind: MaintenanceWindow, name: nights, spec: {open: [{start: "23:00", duration: 1h}]}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 3}}
events:
- {at: 20m, tell: {r: {override: pop}}}
- {at: 4h, tell: {r: rollback}}
- {at: 5h, why: a}
- {at: 5h, tell: {r: emergency}}
