about: Both targets comply with revision 1, and their reports lag. Only health at revision 2 lets production follow.
targets: {test: {complies: true}, prod: {complies: true}}
events:
- {at: 1m, lag: 40}
- {at: 1m, edit: p}
- {at: 1m, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], canaries: [test], maxConcurrency: 2}}}
- {at: 3m, why: prod}
