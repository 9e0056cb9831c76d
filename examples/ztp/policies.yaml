apiVersion: policy.open-cluster-management.io/v1
kind: PolicyGenerator
metadata: {name: edge}
policyDefaults:
  namespace: ztp-edge
  remediationAction: inform
  placement:
    labelSelector: {role: edge}
policies:
- name: time
  policyAnnotations: {ran.openshift.io/ztp-deploy-wave: "1"}
  manifests:
  - path: source-crs/time-servers.yaml
    patches:
    - data:
        servers: '{{hub fromConfigMap "" "site-values" (printf "%s-ntp" .ManagedClusterName) hub}}'
