//! The RAN reference configuration in a repository, with an overlay for the gaps in its examples.

use serde_json::{Value, json};

use super::{Repository, samples};

/// Those that a single-node site gets, in the order of their waves.
pub const SINGLE_NODE: [&str; 5] = [
    "common-latest-config-policy",
    "common-latest-subscriptions-policy",
    "gr-du-sno-cfg-pc-templated",
    "gr-du-sno-sriov-pc-templated",
    "group-du-sno-validator-latest-du-policy",
];
pub const FIRST_CONTACTS: &str = "/apis/ran.openshift.io/v1alpha1/namespaces/ztp-install/clustergroupupgrades";
pub const SITE_VALUES: &str = "policies/sites.yaml";

const OVERLAY: &str = "
resources: [../reference/configuration/acmpolicygenerator]
patches:
- path: sites.yaml
- path: values.yaml
- target: {kind: Policy, name: .*validator.*}
  patch: |
    - {op: replace, path: /metadata/annotations/ran.openshift.io~1soak-seconds, value: 'SOAK'}
";

const VALUES: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: group-zones-configmap, namespace: ztp-group}
data: {zone-1-cluster-log-fwd-outputs-url: 'tcp://192.0.2.1:9092/logs'}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: group-hardware-types-configmap, namespace: ztp-group}
data: {hw-type-platform-1-sriov-fec-pciAddress: '0000:51:00.0', hw-type-platform-1-sriov-fec-vfDriver: vfio-pci}
";

/// Builds at `policies`. Each site gets VLANs of its own. `None` if the samples are absent.
pub fn reference(sites: &[String], soak: &str) -> Option<Repository> {
    let repository = Repository::new();
    repository.copy(&samples()?.join("ztp"), "reference");
    let vlans = |(at, site): (usize, &String)| {
        [1, 2].map(|n| format!("  {site}-sriov-network-vlan-{n}: '{}'\n", 100 * n + at)).concat()
    };
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: site-data-configmap, namespace: ztp-group}\ndata:\n";
    repository.write(SITE_VALUES, &(head.to_owned() + &String::from_iter(sites.iter().enumerate().map(vlans))));
    repository.write("policies/values.yaml", VALUES);
    repository.write("policies/kustomization.yaml", &OVERLAY.replace("SOAK", soak));
    Some(repository)
}

/// What the operators make of a configured node, and the validator looks for.
pub fn tuned_node() -> [Value; 3] {
    let config =
        |name| json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "name": name});
    let pool = json!({
        "conditions": [{"type": "Updated", "status": "True"}, {"type": "Updating", "status": "False"}],
        "degradedMachineCount": 0, "unavailableMachineCount": 0,
        "configuration": {"source": [config("50-performance-openshift-node-performance-profile"), config("50-nto-master")]},
    });
    let labels = json!({"app": "ptp"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "ptp", "image": "ptp"}]}});
    [
        json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool", "metadata": {"name": "master"}, "status": pool}),
        json!({"apiVersion": "sriovnetwork.openshift.io/v1", "kind": "SriovNetworkNodeState",
            "metadata": {"name": "node", "namespace": "openshift-sriov-network-operator"}, "status": {"syncStatus": "Succeeded"}}),
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "linuxptp-daemon", "namespace": "openshift-ptp"},
            "spec": {"selector": {"matchLabels": labels}, "template": pod}}),
    ]
}
