about: On a chain the far targets go first. Together, the gateway starts only once those behind it have their grants.
policies: [p, q]
targets: {pop: , mid: , far: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: mid}, {a: mid, b: far}]}}
- {kind: Rollout, name: apart, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: "100%", expectedDuration: 5m}}
events:
- {at: 1m, why: pop}
- {at: 1h, apply: {kind: Rollout, name: together, spec: {selector: {}, steps: [{policy: q}], maxConcurrency: "100%", dependents: Together}}}
