about: The soak starts afresh at a lapse, for each step, and for a second rollout of a new revision.
takes: 1m
reboots: false
policies: [p, q]
targets: {a: }
objects:
- kind: Rollout
  name: first
  spec: {selector: {}, steps: [{policy: p}, {policy: q}], soak: 10m, healthChecks: [{prometheus: {url: "http://localhost", query: up}}]}
events:
- {at: 5m, sick: a}
- {at: 6m, why: a}
- {at: 7m, heal: a}
- {at: 12m, why: a}
- {at: 1h, edit: p}
- {at: 1h, apply: {kind: Rollout, name: second, spec: {selector: {}, steps: [{policy: p}], soak: 10m}}}
