about: A dead link makes a ring a chain, on which a target cuts off those behind it. The budget cannot allow that until an operator does.
neighbours: true
targets: {pop: , a: , b: , c: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: a}, {a: a, b: b}, {a: b, b: c}, {a: c, b: pop}]}}
- {kind: DisruptionBudget, name: two, spec: {maxUnavailable: 2}}
events:
- {cut: [c, pop]}
- {at: 1m, apply: {kind: Rollout, name: r, spec: {targets: [a, b, c], steps: [{policy: p}], maxConcurrency: 3}}}
- {at: 1h, why: a}
- {at: 2h, tell: {r: {override: a}}}
