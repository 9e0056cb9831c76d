# Fixes the drift on the mesh: the canary first, then as many at once as routes and budgets allow.
# It starts once it is resumed. The times suit simulated clusters.
apiVersion: waveguide.dev/v1alpha1
kind: Rollout
metadata:
  name: time-servers
  namespace: default
spec:
  selector: {}
  steps:
  - policy: time-servers
  canaries: [east-a]
  maxConcurrency: "100%"
  maxFailures: 1
  targetTimeout: 8s
  expectedDuration: 2s
  paused: true
