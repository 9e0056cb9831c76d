about: A bricked target fails at its deadline, and trips the limit.
targets: {a: , b: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], targetTimeout: 20m}}
events:
- {brick: a}
- {at: 10m, why: a}
- {at: 1h, why: b}
