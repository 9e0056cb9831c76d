about: Four steps of 40 minutes need two windows of 2 hours and 10 minutes. The target rests, and repeats no step.
takes: 40m
policies: [p, q, s, t]
targets: {a: }
objects:
- {kind: MaintenanceWindow, name: nights, spec: {open: [{start: "23:00", duration: 2h10m}]}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}, {policy: q}, {policy: s}, {policy: t}], expectedDuration: 40m, targetTimeout: 1h}}
events:
- {plan: r}
- {at: 20h, why: a}
