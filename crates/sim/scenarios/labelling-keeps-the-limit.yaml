about: Four more targets are labelled at once, while the hub's cache lags and the hub dies. Two are changed at a time.
targets: {a: {labels: {wave: one}}, b: , c: , d: , e: }
objects:
- {kind: Rollout, name: r, spec: {selector: {matchLabels: {wave: one}}, steps: [{policy: p}], maxConcurrency: 2}}
events:
- {at: 1m, lag: 10}
- {at: 1m, crash: 1}
- {at: 1m, label: {b: {wave: one}, c: {wave: one}, d: {wave: one}, e: {wave: one}}}
