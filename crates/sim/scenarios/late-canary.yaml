about: A canary that is named in mid-run goes next, and alone.
targets: {a: , b: , c: , d: , e: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 2}}
events:
- {at: 1m, apply: {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], maxConcurrency: 2, canaries: [e]}}}
