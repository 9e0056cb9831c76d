about: >
  One target fits each night's window at 02:30 in Oslo. On 29 March the clocks skip that time, and it opens at 03:30.
  On 25 October they repeat it, and it opens once.
start: 2026-03-27T12:00:00Z
runFor: 300d
takes: 15m
policies: [p, q]
targets: {a: , b: , c: }
objects:
- {kind: MaintenanceWindow, name: nights, spec: {timeZone: Europe/Oslo, open: [{start: "02:30", duration: 20m}]}}
- {kind: Rollout, name: spring, spec: {selector: {}, steps: [{policy: p}], expectedDuration: 15m}}
events:
- {at: 210d, apply: {kind: Rollout, name: autumn, spec: {selector: {}, steps: [{policy: q}], expectedDuration: 15m}}}
