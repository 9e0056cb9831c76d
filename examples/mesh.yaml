# A ring between two gateways, with a tail:
#
#   pop-a - east-a - east-b - ridge - farm - peak
#     |                         |
#   pop-b - west-a - west-b ----+
apiVersion: v1
kind: List
items:
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: pop-a, labels: {site: pop}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: pop-b, labels: {site: pop}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: east-a, labels: {site: east}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: east-b, labels: {site: east}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: ridge, labels: {site: ridge}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: west-a, labels: {site: west}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: west-b, labels: {site: west}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: farm, labels: {site: farm}}}
- {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: peak, labels: {site: peak}}}
---
apiVersion: waveguide.dev/v1alpha1
kind: Topology
metadata:
  name: valley
spec:
  gateways: [pop-a, pop-b]
  links:
  - {a: pop-a, b: pop-b}
  - {a: pop-a, b: east-a}
  - {a: east-a, b: east-b}
  - {a: east-b, b: ridge}
  - {a: pop-b, b: west-a}
  - {a: west-a, b: west-b}
  - {a: west-b, b: ridge}
  - {a: ridge, b: farm}
  - {a: farm, b: peak}
---
apiVersion: waveguide.dev/v1alpha1
kind: DisruptionBudget
metadata:
  name: one-per-site
spec:
  per: site
  maxUnavailable: 1
