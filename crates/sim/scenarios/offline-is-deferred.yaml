about: A target that is away holds up only its own site. The rollout says so, and catches it up.
targets: {a: {labels: {site: x}}, b: {labels: {site: x}}, c: {labels: {site: z}}, d: {labels: {site: z}}}
objects:
- {kind: DisruptionBudget, name: one-per-site, spec: {per: site, maxUnavailable: 1}}
events:
- {offline: a}
- {at: 5m, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 4}}}
- {at: 1h, why: b}
- {at: 2h, online: a}
