about: Under Together, a target that is on hold or bricked holds up only those that it hangs behind.
runFor: 1d
targets: {pop: , a: , b: , far: }
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: a}, {a: pop, b: b}, {a: b, b: far}]}}
events:
- {hold: a}
- {brick: a}
- {at: 1m, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], dependents: Together, maxConcurrency: 4}}}
- {at: 1h, release: a}
- {at: 3h, tell: {r: emergency}}
- {at: 4h, why: pop}
