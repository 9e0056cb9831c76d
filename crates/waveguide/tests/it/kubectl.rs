//! Real `kubectl`.

use crate::harness::*;

on_both_stores!(everyday_commands);

fn everyday_commands(store: Store) {
    if !has("kubectl") {
        return;
    }
    let hub = Hub::start(store);
    let watch = Process::start(&mut hub.kubectl_command("get cgu -w"));
    let _fleet = hub.sim(2, "");
    let documents = setting("p", "one") + &upgrade("u", "p", "maxConcurrency: 1", "enable: false");
    hub.kubectl_with("apply --dry-run=server -f -", &documents).says(0, "created (server dry run)");
    hub.kubectl("get plc").says(0, "No resources found");
    hub.kubectl_with("apply -f -", &documents).says(0, "policy.policy.open-cluster-management.io/p created");
    hub.kubectl_with("apply -f -", &documents).says(0, "/p unchanged");
    hub.kubectl_with("apply -f -", &setting("p", "two")).says(0, "/p configured");
    hub.kubectl("wait plc/p --for=jsonpath={.status.counts.nonCompliant}=2").ok();
    hub.kubectl("get plc").says(0, "COMPLIANCE STATE").says(0, "NonCompliant");

    hub.kubectl("label mcl sim-2 region=north").ok();
    assert_eq!(hub.kubectl("get mcl -l region=north -o jsonpath={.items[*].metadata.labels.name}").ok(), "sim-2");
    hub.kubectl("get managedclusters -o wide --show-labels")
        .says(0, "simulated")
        .says(0, "URL")
        .says(0, "region=north");
    watch.logs("NotEnabled");
    hub.kubectl(r#"patch cgu u --type merge -p {"spec":{"enable":true}}"#).ok();
    hub.kubectl("wait cgu/u --for=condition=Succeeded --timeout=100s").ok();
    watch.logs("All clusters are compliant with all the managed policies");
    until("describe shows the events", || {
        hub.kubectl("describe cgu u").ok().contains("u succeeded remediating policies")
    });
    hub.kubectl("get events").says(0, "CguStarted");
    hub.kubectl("explain cgu.spec.remediationStrategy").says(0, "The size of a batch");
    hub.kubectl("api-resources").says(0, "clustergroupupgrades");

    hub.kubectl("create namespace edge").ok();
    hub.kubectl("create configmap c -n edge --from-literal=a=b").ok();
    hub.kubectl("create secret generic s -n edge --from-literal=a=b").ok();
    hub.kubectl(r#"patch configmap c -n edge -p {"data":{"c":"d"}}"#).ok();
    assert_eq!(
        hub.kubectl("get cm,secret -n edge -o jsonpath={.items[*].data}").ok(),
        r#"{"a":"b","c":"d"} {"a":"Yg=="}"#
    );
    hub.kubectl("describe namespace edge").says(0, "Active");
    let list = |value| format!("apiVersion: v1\nkind: List\nitems: [{}]", config_map("listed", value));
    hub.kubectl_with("create --save-config -f -", &list("a")).says(0, "configmap/listed created");
    hub.kubectl_with("apply -f -", &list("b")).says(0, "configmap/listed configured");
    hub.kubectl_with("delete -f -", &documents).says(0, "deleted");
    hub.kubectl("get cgu,plc").says(0, "No resources found");

    if store == Store::Embedded {
        hub.kubectl_with("apply --server-side -f -", &documents).says(1, "server-side apply");
        let old = upgrade("old", "p", "maxConcurrency: 1", "deleteObjectsOnCompletion: true, novel: 1");
        hub.kubectl_with("apply -f -", &old)
            .says(0, "Warning: spec.deleteObjectsOnCompletion")
            .says(0, "Warning: spec.novel");
    }
}
