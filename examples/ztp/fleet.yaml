apiVersion: v1
kind: Namespace
metadata: {name: ztp-edge}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: ztp-edge}
spec: {clusterSet: global}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site-values, namespace: ztp-edge}
data: {oslo-1-ntp: ntp.oslo.example.net}
