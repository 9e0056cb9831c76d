apiVersion: v1
kind: Namespace
metadata: {name: oslo-1}
---
apiVersion: siteconfig.open-cluster-management.io/v1alpha1
kind: ClusterInstance
metadata: {name: oslo-1, namespace: oslo-1}
spec:
  clusterName: oslo-1
  extraLabels:
    ManagedCluster: {role: edge}
  nodes:
  - hostName: oslo-1.example.net
