about: While the hub cannot list the store, it withdraws nothing, admits nothing, fails nobody and claims no end.
targets: {a: , b: , c: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], onFailure: Rollback}}
events:
- {at: 6m, blind: true}
- {at: 2h, blind: false}
