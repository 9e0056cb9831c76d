about: Rollouts that are made during a freeze start when it ends, in each site's own zone. The upgrade's timeout waits too.
start: 2026-12-25T12:00:00Z
policies: [p, q]
targets:
  oslo: {annotations: {waveguide.dev/time-zone: Europe/Oslo}}
  tokyo: {annotations: {waveguide.dev/time-zone: Asia/Tokyo}}
objects:
- {kind: MaintenanceWindow, name: year-end, spec: {freezes: [{from: "2026-12-20T00:00:00", until: "2027-01-04T00:00:00", reason: year end}]}}
- {kind: Rollout, name: r, spec: {targets: [oslo], steps: [{policy: p}]}}
- {kind: cgu, name: u, spec: {clusters: [tokyo], managedPolicies: [q], remediationStrategy: {maxConcurrency: 1, timeout: 30}}}
events:
- {at: 1h, why: oslo}
- {at: 1h, why: tokyo}
