about: Leave to change a target outside its window is no leave to roll it back there.
targets: {a: }
objects:
- {kind: MaintenanceWindow, name: nights, spec: {open: [{start: "23:00", duration: 1h}]}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}]}}
events:
- {at: 1h, tell: {r: {force: a}}}
- {at: 2h, tell: {r: rollback}}
- {at: 3h, tell: {r: {force: a}}}
