apiVersion: v1
kind: Namespace
metadata: {name: ztp-edge}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: ztp-edge}
spec: {clusterSet: global}
