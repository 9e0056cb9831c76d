about: After the hub's clock has jumped past a deadline and a soak, the target has not failed, and soaks again.
takes: 1m
reboots: false
targets: {a: }
objects:
- {kind: Rollout, name: r, spec: {selector: {}, steps: [{policy: p}], soak: 10m}}
events:
- {at: 5m, jump: 7200}
- {at: 126m, why: a}
