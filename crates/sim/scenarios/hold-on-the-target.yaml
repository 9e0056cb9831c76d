about: A hold that is set on the target keeps it from being changed, and from being cut off.
targets: {pop: , busy: , other: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: busy}, {a: pop, b: other}]}}
events:
- {hold: busy}
- {at: 1m, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 3}}}
- {at: 1h, why: busy}
- {at: 1h, why: pop}
- {at: 2h, release: busy}
