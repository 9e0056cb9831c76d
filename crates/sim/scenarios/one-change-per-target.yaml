about: Three rollouts of both kinds want the same targets. Each target takes them one at a time, the oldest first.
policies: [p, q, s]
targets: {a: , b: }
events:
- {hold: a}
- {hold: b}
- {at: 1m, apply: {kind: Rollout, name: oldest, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 2}}}
- {at: 2m, apply: {kind: cgu, name: middle, spec: {clusters: [a, b], managedPolicies: [q], remediationStrategy: {maxConcurrency: 2, timeout: 10}}}}
- {at: 3m, apply: {kind: Rollout, name: newest, spec: {selector: {}, steps: [{policy: s}], maxConcurrency: 2}}}
- {at: 1h, release: a}
- {at: 1h, release: b}
- {at: 61m, why: a}
