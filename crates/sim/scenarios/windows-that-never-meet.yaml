about: Windows that never overlap, or only on the night that the clocks change, are named at once.
start: 2026-06-01T12:00:00Z
runFor: 5d
targets:
  pop: {annotations: {waveguide.dev/time-zone: Asia/Kolkata}}
  mid: {annotations: {waveguide.dev/time-zone: Europe/Oslo}}
  far: {annotations: {waveguide.dev/time-zone: Europe/London}}
objects:
- {kind: Topology, name: t, spec: {gateways: [pop], links: [{a: pop, b: mid}, {a: mid, b: far}]}}
- {kind: MaintenanceWindow, name: w, spec: {open: [{start: "02:30", duration: 1h}]}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], expectedDuration: 25m}}
events:
- {at: 1m, plan: r}
- {at: 1m, why: pop}
- {at: 1m, why: mid}
- {at: 1d, tell: {r: {override: mid}}}
