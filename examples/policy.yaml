# What every site should be. `inform` reports drift and changes nothing.
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata:
  name: time-servers
  namespace: default
spec:
  disabled: false
  remediationAction: inform
  policy-templates:
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1
      kind: ConfigurationPolicy
      metadata:
        name: time-servers
      spec:
        object-templates:
        - complianceType: musthave
          objectDefinition:
            apiVersion: v1
            kind: ConfigMap
            metadata:
              name: time-servers
              namespace: default
            data:
              servers: ntp1.example.net ntp2.example.net
---
# With no predicates, a Placement chooses every cluster. The tolerations keep offline ones in the policy's status.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: all-sites
  namespace: default
spec:
  tolerations:
  - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
  - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata:
  name: time-servers
  namespace: default
placementRef:
  apiGroup: cluster.open-cluster-management.io
  kind: Placement
  name: all-sites
subjects:
- apiGroup: policy.open-cluster-management.io
  kind: Policy
  name: time-servers
