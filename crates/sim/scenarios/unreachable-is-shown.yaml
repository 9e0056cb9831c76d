about: A target that complied when it was last heard of is shown as unreachable, with the age of that. Abort ends the wait.
targets: {a: {complies: true}, b: }
events:
- {offline: a}
- {at: 2h, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}]}}}
- {at: 3h, why: a}
- {at: 4h, tell: {r: abort}}
- {at: 4h, why: a}
