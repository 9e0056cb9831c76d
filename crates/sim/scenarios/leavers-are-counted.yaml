about: A failed target that is relabelled or deleted before its retry is skipped, and so is one deleted in a rollback.
targets: {a: {labels: {set: one}}, b: {labels: {set: one}}, c: {labels: {set: one}}}
objects:
- {kind: Rollout, name: r, spec: {selector: {matchLabels: {set: one}}, steps: [{policy: p}], maxConcurrency: 2}}
events:
- {stuck: a}
- {stuck: b}
- {at: 1h, label: {a: {set: other}}}
- {at: 1h, remove: b}
- {at: 2h, tell: {r: retry}}
- {at: 3h, why: a}
- {at: 3h, heal: a}
- {at: 3h, offline: c}
- {at: 4h, tell: {r: rollback}}
- {at: 5h, remove: c}
