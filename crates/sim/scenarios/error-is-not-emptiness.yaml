about: While the hub cannot list the store, it withdraws nothing, admits nothing and claims no end.
targets: {a: , b: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}]}}
events:
- {at: 6m, blind: true}
- {at: 15m, blind: false}
