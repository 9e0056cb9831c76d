about: The stage moves on after its soak with no nudge, and the second failure halts the rollout. A retry finishes it.
targets: {a: , b: , c: , d: , e: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxFailures: 1, targetTimeout: 10m, stages: [{name: early, percent: 20, soak: 1h}]}}
events:
- {stuck: b}
- {stuck: c}
- {at: 3h, why: d}
- {at: 4h, heal: b}
- {at: 4h, heal: c}
- {at: 4h, tell: {r: retry}}
