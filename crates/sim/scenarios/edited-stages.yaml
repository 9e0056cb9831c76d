about: Neither removing an earlier stage nor adding a manual one takes a rollout past an approval.
targets: {a: , b: , c: , d: }
objects:
- kind: Rollout
  name: r
  spec: {selector: {}, steps: [{policy: p}], stages: [{name: early, percent: 25}, {name: half, percent: 50, approval: Manual}]}
events:
- at: 1h
  apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], stages: [{name: half, percent: 50, approval: Manual}]}}
- {at: 2h, tell: {r: {approve: half}}}
- at: 121m
  apply:
    kind: Rollout
    name: r
    spec: {selector: {}, steps: [{policy: p}], stages: [{name: check, percent: 25, approval: Manual}, {name: half, percent: 50}]}
- {at: 4h, tell: {r: {approve: check}}}
