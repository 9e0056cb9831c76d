# Fixes the drift: the canary first, then four clusters at a time. It only plans until it is enabled.
apiVersion: ran.openshift.io/v1alpha1
kind: ClusterGroupUpgrade
metadata:
  name: time-servers-batches
  namespace: default
spec:
  enable: false
  clusterLabelSelectors:
  - {}
  managedPolicies:
  - time-servers
  remediationStrategy:
    canaries:
    - east-a
    maxConcurrency: 4
    timeout: 30
