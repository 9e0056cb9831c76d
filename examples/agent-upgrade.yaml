# Upgrades the cluster agents that the chart installed as the release "waveguide" in the namespace waveguide-agent.
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata: {name: agent-version, namespace: default}
spec:
  disabled: false
  remediationAction: inform
  policy-templates:
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1
      kind: ConfigurationPolicy
      metadata: {name: agent-image}
      spec:
        object-templates:
        - complianceType: musthave
          objectDefinition:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {name: waveguide-agent, namespace: waveguide-agent}
            spec:
              template:
                spec:
                  containers:
                  - {name: waveguide, image: &image "registry.example.com/waveguide:0.2.1"}
  # The old agent makes the change, and must not be the one to call it done. A pod is ready once a hub has welcomed it.
  - objectDefinition:
      apiVersion: policy.open-cluster-management.io/v1
      kind: ConfigurationPolicy
      metadata: {name: agent-runs}
      spec:
        remediationAction: InformOnly
        object-templates:
        - complianceType: musthave
          objectDefinition:
            apiVersion: v1
            kind: Pod
            metadata: {namespace: waveguide-agent}
            spec:
              containers:
              - {name: waveguide, image: *image}
            status:
              conditions:
              - {type: Ready, status: "True"}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: agent-version, namespace: default}
spec:
  tolerations:
  - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
  - {key: cluster.open-cluster-management.io/unavailable, operator: Exists}
---
apiVersion: policy.open-cluster-management.io/v1
kind: PlacementBinding
metadata: {name: agent-version, namespace: default}
placementRef: {apiGroup: cluster.open-cluster-management.io, kind: Placement, name: agent-version}
subjects:
- {apiGroup: policy.open-cluster-management.io, kind: Policy, name: agent-version}
---
# An agent that does not come back cannot undo anything, so one goes first and the first failure halts.
apiVersion: waveguide.dev/v1alpha1
kind: Rollout
metadata: {name: agents-0-2-1, namespace: default}
spec:
  selector: {}
  steps:
  - policy: agent-version
  stages:
  - {name: first, percent: 1}
  maxConcurrency: 10%
  targetTimeout: 15m
