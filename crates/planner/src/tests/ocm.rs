//! The states of an OCM hub that are hard to reach from outside.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use waveguide_api::resources::ocm::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::model::{Model, key};
use crate::ocm::{Mirror, Op, chores, take_over};
use crate::{Estate, Scene, Verdict, cgu};

const NOW: Time = Time(1000);

/// The clusters `a` to `e`, and the policy `p`.
struct Hub {
    model: Model,
    mirror: Mirror,
}

fn read<T: DeserializeOwned>(object: Value) -> Arc<T> {
    Arc::new(serde_json::from_str(&object.to_string()).unwrap())
}

impl Hub {
    fn new() -> Self {
        Self { model: Model::new("a b c d e", "p"), mirror: Mirror::default() }
    }

    fn list(&mut self, items: Value) {
        let policy = Policy {
            status: serde_json::from_value(json!({"status": items})).unwrap(),
            ..(*self.model.policies[&key("p")]).clone()
        };
        self.mirror.set_root(&key("p"), Some(Arc::new(policy)), NOW);
    }

    fn place(&mut self, upgrade: &str, suffix: &str, clusters: &[&str]) {
        let labels = json!({OWNER: upgrade, OWNER_NAMESPACE: "ns", FOR_POLICY: "p"});
        let (name, rname) = (format!("{upgrade}-p-placement-{suffix}"), format!("ns/{upgrade}-p-placement"));
        let selector =
            json!({"labelSelector": {"matchExpressions": [{"key": "name", "operator": "In", "values": clusters}]}});
        let metadata = json!({"name": name, "namespace": "ns", "labels": labels, "annotations": {RNAME: rname}});
        let placement = json!({"metadata": metadata, "spec": {"predicates": [{"requiredClusterSelector": selector}]}});
        self.mirror.set_placement(&key(&name), Some(read(placement)));
    }

    /// An upgrade of `a`, then `b`.
    fn run(&mut self, name: &str, progress: Value) {
        let status = json!({
            "conditions": [{"type": "Progressing", "status": "True"}], "remediationPlan": [["a"], ["b"]], "status": progress,
            "managedPoliciesForUpgrade": [{"name": "p", "namespace": "ns"}],
        });
        self.model.add(name, "{remediationStrategy: {maxConcurrency: 1}}").cgu(name).status =
            serde_json::from_value(status).unwrap();
    }

    fn with<T>(&mut self, ask: impl FnOnce(&Scene, &Mirror) -> T) -> T {
        let Model { clusters, policies, upgrades, ledger, .. } = &self.model;
        self.mirror.touch(clusters.keys().map(|key| key.name.clone()));
        self.mirror.refresh(clusters, ledger);
        let estate = &Estate { ocm: Some(self.mirror.clone()), ..Estate::default() };
        ask(&Scene { world: self.mirror.world(clusters, policies, upgrades, ledger), estate }, &self.mirror)
    }

    fn decide(&mut self, name: &str) -> cgu::Decision {
        let decision =
            self.with(|scene, _| cgu::decide_in(&scene.world.upgrades[&key(name)], scene, &Default::default(), NOW));
        self.model.cgu(name).status = decision.status.clone();
        decision
    }
}

fn at_a() -> Value {
    json!({"startedAt": NOW, "currentBatch": 1, "currentBatchStartedAt": NOW, "currentBatchRemediationProgress": {"a": {"state": "InProgress"}}})
}

#[test]
fn verdicts_come_from_the_roots_list() {
    let mut hub = Hub::new();
    let verdicts =
        |hub: &mut Hub| hub.with(|scene, _| ["a", "b", "c", "d", "e"].map(|name| scene.world.verdict(name, "ns.p")));
    hub.list(json!([]));
    assert!(verdicts(&mut hub).iter().all(|verdict| verdict.needs_work()));
    let item = |name: &str, verdict: Option<&str>| json!({"clustername": name, "compliant": verdict});
    hub.list(json!([
        item("a", Some("Compliant")),
        item("b", Some("NonCompliant")),
        item("c", Some("Pending")),
        item("d", None)
    ]));
    let failing = Verdict::Failing;
    assert_eq!(
        verdicts(&mut hub),
        [Verdict::Compliant { last_lapse: None }, failing, failing, failing, Verdict::Unbound]
    );
    for verdict in ["NonCompliant", "Compliant"] {
        hub.list(json!([item("e", None), item("a", Some(verdict))]));
    }
    let unbound = Verdict::Unbound;
    assert_eq!(verdicts(&mut hub), [Verdict::Compliant { last_lapse: Some(NOW) }, unbound, unbound, unbound, failing]);
}

#[test]
fn a_copy_with_hub_text_is_invalid_and_an_old_talms_copy_is_none() {
    let mut hub = Hub::new();
    hub.list(json!([{"clustername": "a"}]));
    hub.model.add("u", "{clusters: [a], managedPolicies: [p], remediationStrategy: {maxConcurrency: 1}}");
    for (labels, text, message) in [(json!({OWNER: "old"}), "", "Missing"), (json!({}), "{{hub x hub}}", "Invalid")] {
        let spec = json!({"policy-templates": [{"objectDefinition": {"x": text}}]});
        let copy: Arc<ReplicatedPolicy> =
            read(json!({"metadata": {"name": "ns.p", "namespace": "a", "labels": labels}, "spec": spec}));
        hub.mirror.set_copy(&copy.key(), Some(copy.clone()));
        assert_eq!(hub.decide("u").status.objection().unwrap().message, format!("{message} managed policies: [p] "));
    }
}

#[test]
fn an_unrecorded_placement_is_adopted_and_its_duplicate_deleted() {
    let mut hub = Hub::new();
    hub.run("u", at_a());
    ["one", "two"].into_iter().for_each(|suffix| hub.place("u", suffix, &[]));
    assert_eq!(hub.decide("u").status.placements, ["u-p-placement-one"]);
    let writes = hub.with(|scene, mirror| chores(scene, mirror).remove(0).writes);
    let deleted = writes.into_iter().filter(|write| matches!(write.op, Op::Delete)).map(|write| write.key);
    assert_eq!(Vec::from_iter(deleted), [Key::new("ns", "u-p-placement-two")]);
}

#[test]
fn of_two_upgrades_on_one_cluster_one_is_withdrawn() {
    let mut hub = Hub::new();
    for name in ["u", "v"] {
        hub.run(name, at_a());
        hub.place(name, "x", &["a"]);
        hub.decide(name);
    }
    hub.model.ledger = hub.with(take_over);
    assert_eq!(
        hub.model.ledger.of("a").map(|(grant, holder)| (&grant.steps[..], &*holder.rollout.name)),
        Some((&[0][..], "u"))
    );
    let writes = hub.with(|scene, mirror| Vec::from_iter(chores(scene, mirror).into_iter().flat_map(|it| it.writes)));
    let names_a = writes
        .iter()
        .filter(|it| it.kind == Placement::KIND)
        .map(|it| matches!(&it.op, Op::Patch(body) if body.get().contains("\"a\"")));
    assert_eq!(Vec::from_iter(names_a), [true, false]);
}

#[test]
fn a_batch_that_talm_has_only_counted_up_to_is_begun() {
    let mut hub = Hub::new();
    hub.run(
        "u",
        json!({"startedAt": NOW, "currentBatch": 2, "currentBatchRemediationProgress": {"a": {"state": "Completed"}}}),
    );
    let decision = hub.decide("u");
    assert_eq!(Vec::from_iter(decision.status.members().map(|(name, _)| name)), ["b"]);
    assert_eq!((decision.status.phase(), decision.notices[0].action), (Phase::InProgress, "RemediationInBatchStarted"));
}
