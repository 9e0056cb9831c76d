# From any 4.20 to 4.22.9, with the workers updated once. The graph is the ConfigMap eus-graph.
apiVersion: waveguide.dev/v1alpha1
kind: Rollout
metadata: {name: to-4-22, namespace: default}
spec:
  selector: {matchLabels: {region: north}}
  steps:
  - clusterVersion:
      version: 4.22.9
      channel: eus-4.22
      graph: {configMap: eus-graph}
    expectedDuration: 90m
  maxConcurrency: 10%
  preCaching: {}
  backup: true
