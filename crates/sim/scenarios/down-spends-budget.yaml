about: A bricked target spends its site's budget for days, through a restart of the hub, until it is deleted.
targets: {a: {labels: {site: x}}, b: {labels: {site: x}}, c: {labels: {site: z}}}
objects:
- {kind: DisruptionBudget, name: one-per-site, spec: {per: site, maxUnavailable: 1}}
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 3, maxFailures: 1}}
events:
- {brick: a}
- {at: 20m, crash: 0}
- {at: 3d, why: b}
- {at: 4d, remove: a}
