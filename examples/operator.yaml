# Installs CloudNativePG 1.23.3 on every cluster, one at a time. Each needs OLM, or an agent with --olm.
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: postgres}
spec:
  disabled: false
  remediationAction: inform
  policy-templates:
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1
      kind: ConfigurationPolicy
      metadata: {name: operatorhub}
      spec:
        object-templates:
        - complianceType: musthave
          objectDefinition: {apiVersion: v1, kind: Namespace, metadata: {name: olm}}
        - complianceType: musthave
          objectDefinition:
            apiVersion: operators.coreos.com/v1alpha1
            kind: CatalogSource
            metadata: {name: operatorhubio-catalog, namespace: olm}
            spec: {sourceType: grpc, image: "quay.io/operatorhubio/catalog:latest"}
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1beta1
      kind: OperatorPolicy
      metadata: {name: postgres}
      spec:
        complianceType: musthave
        subscription:
          name: cloudnative-pg
          namespace: pg
          channel: stable-v1
          source: operatorhubio-catalog
          sourceNamespace: olm
          startingCSV: cloudnative-pg.v1.23.3
        upgradeApproval: Automatic
        versions: [cloudnative-pg.v1.23.3]
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: postgres}
spec:
  tolerations:
  - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
  - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata: {name: postgres}
placementRef: {apiGroup: cluster.open-cluster-management.io, kind: Placement, name: postgres}
subjects:
- {apiGroup: policy.open-cluster-management.io, kind: Policy, name: postgres}
---
apiVersion: waveguide.dev/v1alpha1
kind: Rollout
metadata: {name: postgres-1-23-3}
spec:
  selector: {}
  steps: [{policy: postgres}]
