about: A limit that only a dead link makes impossible says so, and is met once the link is mended.
neighbours: true
targets: {pop: , a: , b: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: a}, {a: a, b: b}, {a: b, b: pop}]}}
- {kind: DisruptionBudget, name: one, spec: {maxUnavailable: 1}}
events:
- {cut: [pop, b]}
- {at: 10m, apply: {kind: Rollout, name: r, spec: {targets: [a], steps: [{policy: p}]}}}
- {at: 20m, why: a}
- {at: 30m, mend: [pop, b]}
