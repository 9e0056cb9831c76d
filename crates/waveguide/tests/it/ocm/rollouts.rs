//! Waveguide's own kinds on an OCM hub.

use serde_json::json;

use crate::harness::*;

#[test]
fn limits_and_rollouts_work_once_their_crds_are_installed() {
    let Some(ocm) = Ocm::start("a b c") else { return };
    ["p", "q"].into_iter().for_each(|name| ocm.policy(name));
    ocm.clusters.iter().for_each(|name| ocm.set_available(name, "True"));
    let mut hub = ocm.hub();
    ocm.waveguide("status").says(0, "Available, NonCompliant");
    ocm.waveguide("token create").says(2, "`token` is not supported on an OCM hub");
    ocm.api.define(&run(&mut waveguide("crds --ocm"), "").ok());
    let waits = |cluster: &str, text: &str| ocm.comes_to_say(&format!("why {cluster}"), text);

    // An unchanged upgrade gains the limits. A cluster that is away spends the budget.
    ocm.set_available("c", "Unknown");
    ocm.apply(&own("DisruptionBudget", "one", "maxUnavailable: 1"));
    let path = ocm.upgrade("u", "clusters: [a, b], managedPolicies: [p], remediationStrategy: {maxConcurrency: 2}");
    ocm.shows(&path, "/metadata/annotations/waveguide.dev~1waiting", r#"{"Budget":2}"#);
    waits("a", "default/u: Budget:");
    ocm.set_available("c", "True");
    ocm.enforces("p:a");
    ocm.comply("p", "a");
    ocm.enforces("p:a p:b");
    ocm.comply("p", "a b");
    ocm.closed(&path);
    ocm.waveguide("delete budget one").ok();

    let freeze = "freezes: [{from: '2020-01-01T00:00:00', until: '2099-01-01T00:00:00'}]";
    ocm.apply(&(topology("a", "a:b b:c") + &own("MaintenanceWindow", "w", freeze)));
    let file = rollout("r", "q", "maxConcurrency: 3, onFailure: Rollback");
    ocm.waveguide_with("apply -f -", &file).says(0, "spec.onFailure: Rollback is not supported on an OCM hub");
    ocm.waveguide("rollout status r --watch").says(1, "spec.onFailure: Rollback is not supported");
    ocm.apply(&rollout("r", "q", "maxConcurrency: 3"));
    waits("c", "default/r: Freeze:");
    ocm.waveguide("delete window w").ok();
    ocm.enforces("q:c");
    assert_eq!(ocm.waveguide("plan r -o json").json(0)["batches"], json!([["c"], ["b"], ["a"]]));
    ocm.waveguide("rollout rollback r").says(2, "`rollback` is not supported on an OCM hub");
    ocm.comply("q", "c");
    ocm.enforces("q:b");

    // An edit would reach the cluster at once, so the rollout withdraws and halts.
    ocm.patch(&format!("{POLICIES}/q"), json!({"spec": {"copyPolicyMetadata": false}}));
    ocm.waveguide("rollout status r --watch").says(1, "The Policy default/q was edited");
    ocm.enforces("");
    ocm.waveguide("rollout resume r").says(2, "undo the edit");
    hub.terminate().ok();
    let hub = ocm.hub();
    ocm.patch(&format!("{POLICIES}/q"), json!({"spec": {"copyPolicyMetadata": null}}));
    ocm.waveguide("rollout resume r").ok();
    for (now, done) in [("q:b", "b c"), ("q:a", "a b c")] {
        ocm.enforces(now);
        ocm.comply("q", done);
    }
    ocm.waveguide("rollout status r --watch").says(0, "3 of 3 done");
    until("the rollout's objects are gone", || ocm.count(PLACEMENTS) + ocm.count(BINDINGS) == 0);
    ocm.shows("/apis/waveguide.dev/v1alpha1/topologies/t", "/status/targets", 3);
    assert!(!hub.log().contains("WARN"), "{}", hub.log());
}
