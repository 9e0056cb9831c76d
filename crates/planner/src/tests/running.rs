use serde_json::json;
use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object, Time};

use super::model::Model;
use crate::cgu::{self, WAITING};
use crate::{Estate, Scene};

const DONE: &str = "Completed: All clusters are compliant with all the managed policies";

/// One policy on four clusters, of which `stuck` never comply.
fn four(stuck: &str, strategy: &str, rest: &str) -> Model {
    let mut model = Model::new("a b c d", "p");
    model.stuck = stuck.split_whitespace().map(String::from).collect();
    let spec = format!("{{clusters: [a, b, c, d], managedPolicies: [p], remediationStrategy: {{{strategy}}}, {rest}}}");
    model.add("u", &spec).settle();
    model
}

#[test]
fn a_whole_upgrade_goes_in_order_and_tells_its_story() {
    let mut model = Model::new("a b c", "p q");
    let actions = "{beforeEnable: {addClusterLabels: {busy: '1', both: '1'}, removeClusterLabels: [both]}, afterCompletion: {deleteClusterLabels: {busy: x}}}";
    let spec = format!(
        "{{clusters: [a, b, c], managedPolicies: [q, p], remediationStrategy: {{maxConcurrency: 2, canaries: [c]}}, actions: {actions}}}"
    );
    assert_eq!(model.add("u", &spec).state("u"), DONE);
    assert_eq!(model.fixes.join(" "), "c/q c/p a/q b/q a/p b/p");
    assert_eq!(model.outcomes("u"), "c=complete a=complete b=complete");
    assert_eq!(model.edits[0].1["metadata"]["labels"], json!({"busy": "1", "both": null}));
    assert_eq!((model.edits.len(), &model.edits[5].1["metadata"]["labels"]), (6, &json!({"busy": null})));
    let kinds = Vec::from_iter(model.cgu("u").status.conditions.iter().map(|condition| condition.r#type.clone()));
    assert_eq!(kinds, ["ClustersSelected", "Validated", "Progressing", "Succeeded"]);
    assert_eq!(json!(model.cgu("u").status.status), json!({"startedAt": Time(1000), "completedAt": Time(1000)}));
    assert!(model.ledger.grants.is_empty() && model.ledger.holders.is_empty());
    let story = Vec::from_iter(model.notices.iter().map(|notice| notice.action.replace("Remediation", ""))).join(" ");
    assert_eq!(
        story,
        "BuildingPlan Started InBatchStarted InClusterStarted InClusterCompleted InBatchCompleted InBatchStarted \
         InClusterStarted InClusterStarted InClusterCompleted InClusterCompleted InBatchCompleted Completed"
    );
    assert_eq!(model.notices[6].note, "ClusterGroupUpgrade u: batch index 2 upgrade started");
    assert_eq!(model.notices[6].annotations["cgu.openshift.io/batch-clusters"], "a,b");
}

#[test]
fn unused_time_is_shared_among_later_batches() {
    let mut model = four("a b", "maxConcurrency: 1", "");
    let left =
        |model: &mut Model| cgu::deadline(&model.cgu("u").clone(), &model.world(), model.now).unwrap().since(model.now);
    assert_eq!(left(&mut model), 60 * 60);
    model.wait(30 * 60);
    model.stuck.remove("a");
    model.settle();
    assert_eq!(left(&mut model), 70 * 60);
}

#[test]
fn a_stuck_canary_ends_the_upgrade_on_time_and_is_recorded() {
    let mut model = four("b", "maxConcurrency: 3, timeout: 2, canaries: [b]", "");
    model.wait(60);
    assert_eq!((model.reason("u", "b").as_str(), model.reason("u", "a").as_str()), ("Remediating", "LaterBatch"));
    model.wait(1);
    assert_eq!(model.cgu("u").status.phase(), Phase::Failed);
    assert_eq!(model.state("u"), "TimedOut: Policy remediation took too long on canary clusters");
    let late = json!([{"name": "b", "state": "timedout", "currentPolicy": {"name": "p", "status": "NonCompliant"}}]);
    assert_eq!(json!(model.cgu("u").status.clusters), late);
    assert_eq!((model.fixes.len(), model.reason("u", "a").as_str()), (0, "NotReached"));
}

#[test]
fn a_compliant_canary_makes_no_other_batch_a_canary() {
    let mut model = Model::new("a b c", "p");
    model.comply("a", "p");
    model.stuck.insert("b".into());
    model.add("u", "{clusters: [a, b, c], managedPolicies: [p], remediationStrategy: {maxConcurrency: 1, timeout: 2, canaries: [a]}}");
    model.wait(61);
    assert_eq!(model.outcomes("u"), "a=complete b=timedout c=complete");
}

#[test]
fn abort_ends_at_the_first_late_batch() {
    let mut model = four("b", "maxConcurrency: 2, timeout: 2", "batchTimeoutAction: Abort");
    model.wait(61);
    assert_eq!(model.state("u"), "TimedOut: Policy remediation took too long on some clusters");
    assert_eq!(model.outcomes("u"), "a=complete b=timedout");
}

#[test]
fn a_late_cluster_is_no_longer_enforced_and_withholds_success_until_it_recovers() {
    for (recovers, state) in [(true, DONE), (false, "TimedOut: Policy remediation took too long")] {
        let mut model = four("b", "maxConcurrency: 2, timeout: 2", "");
        model.wait(61);
        model.stuck.clear();
        model.wait(10);
        assert_eq!(cgu::lapsed(&model.cgu("u").clone(), &model.world(), model.now), ["b"]);
        if recovers {
            model.comply("b", "p");
        }
        model.wait(50);
        assert_eq!((model.state("u").as_str(), model.fixes.join(" ").as_str()), (state, "a/p c/p d/p"));
        assert_eq!(model.outcomes("u"), "a=complete b=timedout c=complete d=complete");
    }
}

#[test]
fn a_zero_timeout_expires_before_anything_changes() {
    let mut model = four("", "maxConcurrency: 1, timeout: 0", "");
    assert_eq!((model.outcomes("u").as_str(), model.fixes.len()), ("a=timedout", 0));
}

#[test]
fn disabling_starts_no_further_cluster_and_stops_the_clock() {
    let mut model = four("a", "maxConcurrency: 1, timeout: 4", "");
    model.cgu("u").spec.enable = Some(false);
    model.stuck.clear();
    model.wait(3600);
    assert_eq!((model.fixes.join(" ").as_str(), model.reason("u", "b").as_str()), ("a/p", "Paused"));
    assert_eq!(model.cgu("u").annotation(WAITING), Some(r#"{"Paused":1}"#));
    model.cgu("u").spec.enable = Some(true);
    assert_eq!(model.state("u"), DONE);
}

#[test]
fn a_cluster_that_another_upgrade_is_changing_waits_its_turn() {
    let mut model = Model::new("a", "p q");
    model.stuck.insert("a".into());
    model.add("old", "{clusters: [a], managedPolicies: [p]}");
    model.add("young", "{clusters: [a], managedPolicies: [p, q], remediationStrategy: {timeout: 1}}").wait(600);
    assert_eq!(model.reason("young", "a"), "HeldByRollout");
    assert_eq!(model.cgu("young").status.managed_policies_for_upgrade.len(), 2);
    model.stuck.clear();
    assert_eq!((model.state("young").as_str(), model.fixes.join(" ").as_str()), (DONE, "a/p a/q"));
}

#[test]
fn an_offline_cluster_stays_locked_until_its_agent_confirms() {
    let mut model = Model::new("a", "p");
    model.report("a").connection.connected = false;
    model.add("u", "{clusters: [a], managedPolicies: [p], remediationStrategy: {timeout: 1}}").wait(3600);
    assert_eq!((model.outcomes("u").as_str(), model.ledger.grants["a"].state), ("a=timedout", GrantState::Revoked));
    model.add("v", "{clusters: [a], managedPolicies: [p]}").settle();
    assert_eq!(model.reason("v", "a"), "AwaitingStop");
    model.report("a").connection.connected = true;
    assert_eq!(model.state("v"), DONE);
}

#[test]
fn after_a_restart_silent_clusters_are_not_admitted() {
    let mut model = Model::new("a", "p");
    model.ledger.epoch = 1;
    model.add("u", "{clusters: [a], managedPolicies: [p], remediationStrategy: {timeout: 1}}").wait(100);
    assert_eq!((model.reason("u", "a").as_str(), model.ledger.issued), ("Reconnecting", 0));
    model.report("a").connection.epoch = 1;
    assert_eq!(model.state("u"), DONE);
}

#[test]
fn a_soak_restarts_for_each_policy_and_on_each_lapse() {
    let mut model = Model::new("a", "p q");
    ["p", "q"].iter().for_each(|name| Model::annotate(&mut model.policies, name, SOAK_SECONDS, "10"));
    model.add("u", "{clusters: [a], managedPolicies: [p, q]}").wait(8);
    model.verdict("a", "p").last_lapse = Some(model.now);
    model.wait(10);
    assert_eq!((model.fixes.len(), model.reason("u", "a").as_str()), (1, "Soaking"));
    model.wait(11);
    assert_eq!((model.fixes.len(), model.cgu("u").status.phase()), (2, Phase::InProgress));
    model.wait(1);
    assert_eq!(model.cgu("u").status.phase(), Phase::Complete);
}

#[test]
fn time_that_the_clock_skipped_is_no_soak() {
    let mut model = Model::new("a", "p");
    Model::annotate(&mut model.policies, "p", SOAK_SECONDS, "600");
    model.add("u", "{clusters: [a], managedPolicies: [p]}").wait(5);
    let (upgrade, now) = (model.cgu("u").clone(), model.now.plus(700));
    let decide = |jumped_at| {
        let scene = Scene { world: model.world(), estate: &Estate { jumped_at, ..Estate::default() } };
        cgu::decide_in(&upgrade, &scene, &Default::default(), now)
    };
    let end_of_new_soak = Some(now.plus(601));
    assert!(decide(None).wake > end_of_new_soak, "only the timeout is left");
    assert_eq!(decide(Some(now)).wake, end_of_new_soak);
}

#[test]
fn nothing_that_goes_missing_reads_as_success() {
    let mut model = four("a", "maxConcurrency: 1, canaries: [a]", "");
    let (bound, placed) = (std::mem::take(&mut model.bound), std::mem::take(&mut model.placed));
    model.settle();
    assert_eq!(model.reason("u", "a"), "PolicyUnplaced");
    (model.bound, model.placed) = (bound, placed);
    model.clusters.remove(&Key::global("a"));
    model.bound.remove("a");
    model.settle();
    assert_eq!((model.reason("u", "a").as_str(), model.outcomes("u").as_str()), ("Deleted", ""));
    assert!(model.ledger.grants.is_empty());
}

#[test]
fn a_kept_last_batch_stays_enforced_until_it_yields_or_is_deleted() {
    let mut model = four("", "maxConcurrency: 2", "deleteObjectsOnCompletion: false");
    model.wait(100_000);
    ["a", "c"].iter().for_each(|name| model.verdict(name, "p").compliant = Some(Compliance::NonCompliant));
    model.settle();
    assert_eq!(model.fixes[4..], ["c/p"]);
    model.verdict("d", "p").compliant = None;
    model.stuck.insert("d".into());
    model.add("v", "{clusters: [d], managedPolicies: [p]}").settle();
    assert_eq!(model.ledger.of("d").unwrap().1.rollout.name, "v");
    model.upgrades.clear();
    model.settle();
    assert!(model.ledger.grants.is_empty());
}

#[test]
fn an_ending_that_someone_else_wrote_is_final() {
    let mut model = four("a", "maxConcurrency: 1", "");
    Condition::new("Succeeded", false, "Stopped", "").set(&mut model.cgu("u").status.conditions, Time(0));
    model.settle();
    assert!(model.ledger.grants.is_empty());
    assert_eq!(model.cgu("u").status.status.as_ref().unwrap().completed_at, Some(Time(1000)));
}

#[test]
fn a_pause_is_not_enforced_with_the_policy_that_ends_it() {
    let mut model = Model::new("a", "p");
    for (name, is_paused) in [("pause", true), ("unpause", false)] {
        let pool = json!({"kind": "MachineConfigPool", "metadata": {"name": "worker"}, "spec": {"paused": is_paused}});
        model.policy(&Key::new("ns", name), json!([{"complianceType": "musthave", "objectDefinition": pool}]));
    }
    model.stuck.insert("a".into());
    model.comply("a", "unpause");
    model.add("u", "{clusters: [a], managedPolicies: [pause, p, unpause], remediationStrategy: {maxConcurrency: 1}}");
    for (holds, fails, enforced) in
        [("unpause", "pause", "ns.pause"), ("pause", "unpause", "ns.pause ns.p"), ("p", "unpause", "ns.p ns.unpause")]
    {
        model.comply("a", holds);
        model.verdict("a", fails).compliant = Some(Compliance::NonCompliant);
        model.settle();
        assert_eq!(crate::gate::order(&model.ledger, "a").unwrap().enforce.join(" "), enforced);
    }
    model.comply("a", "unpause");
    model.verdict("a", "pause").compliant = Some(Compliance::NonCompliant);
    assert_eq!(model.state("u"), DONE);
}
