use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, yaml};

use crate::cgu::{self, Notice};
use crate::{Objects, World, gate};

#[derive(Default)]
pub struct Model {
    pub now: Time,
    pub clusters: Objects<ManagedCluster>,
    pub reports: Objects<TargetReport>,
    pub policies: Objects<Policy>,
    pub upgrades: Objects<ClusterGroupUpgrade>,
    pub bound: BTreeMap<String, Vec<AssignedPolicy>>,
    pub placed: BTreeSet<String>,
    pub ledger: Grants,
    /// Clusters that enforcement does not fix.
    pub stuck: BTreeSet<String>,
    pub notices: Vec<Notice>,
    pub edits: Vec<(String, Value)>,
    /// `cluster/policy`, in the order in which they were fixed.
    pub fixes: Vec<String>,
}

pub fn key(name: &str) -> Key {
    Key::new("ns", name)
}

impl Model {
    /// Connected clusters, each bound to and drifted from each policy.
    pub fn new(clusters: &str, policies: &str) -> Self {
        let mut model = Self { now: Time(1000), ..Self::default() };
        for name in clusters.split_whitespace() {
            let mut report = TargetReport::at(&Key::global(name));
            report.connection.connected = true;
            model.clusters.insert(report.key(), Arc::new(ManagedCluster::at(&report.key())));
            model.reports.insert(report.key(), Arc::new(report));
        }
        for name in policies.split_whitespace() {
            model.policy(&key(name), json!([{"complianceType": "musthave", "objectDefinition": {"kind": "X"}}]));
        }
        model
    }

    pub fn policy(&mut self, key: &Key, objects: Value) {
        let definition = json!({"metadata": {"name": key.name}, "spec": {"object-templates": objects}});
        let mut policy = Policy::at(key);
        policy.spec.templates = serde_json::from_value(json!([{"objectDefinition": definition}])).unwrap();
        self.policies.insert(key.clone(), Arc::new(policy));
        self.placed.insert(key.dotted());
        for (cluster, report) in &mut self.reports {
            let (name, revision) = (key.dotted(), String::from("1"));
            let assigned = AssignedPolicy { name: name.clone(), revision: revision.clone(), ..Default::default() };
            self.bound.entry(cluster.name.clone()).or_default().push(assigned);
            let verdict =
                PolicyReport { name, revision, compliant: Some(Compliance::NonCompliant), ..Default::default() };
            Arc::make_mut(report).observed.policies.push(verdict);
        }
    }

    pub fn report(&mut self, cluster: &str) -> &mut TargetReport {
        Arc::make_mut(self.reports.get_mut(&Key::global(cluster)).unwrap())
    }

    pub fn verdict(&mut self, cluster: &str, policy: &str) -> &mut PolicyReport {
        let name = key(policy).dotted();
        self.report(cluster).observed.policies.iter_mut().find(|report| report.name == name).unwrap()
    }

    pub fn comply(&mut self, clusters: &str, policy: &str) {
        for cluster in clusters.split_whitespace() {
            self.verdict(cluster, policy).compliant = Some(Compliance::Compliant);
        }
    }

    pub fn annotate<T: Object>(objects: &mut Objects<T>, name: &str, annotation: &str, value: &str) {
        let object = Arc::make_mut(objects.get_mut(&key(name)).unwrap());
        object.meta_mut().annotations.get_or_insert_default().insert(annotation.into(), value.into());
    }

    /// Adds an upgrade. Names must be in order of age.
    pub fn add(&mut self, name: &str, spec: &str) -> &mut Self {
        let mut upgrade = ClusterGroupUpgrade::at(&key(name));
        upgrade.metadata.uid = Some(name.into());
        upgrade.spec = serde_json::from_value(yaml::parse_value(spec).unwrap()).unwrap();
        self.upgrades.insert(key(name), Arc::new(upgrade));
        self
    }

    pub fn cgu(&mut self, name: &str) -> &mut ClusterGroupUpgrade {
        Arc::make_mut(self.upgrades.get_mut(&key(name)).unwrap())
    }

    pub fn world(&self) -> World<'_> {
        let Self { clusters, reports, policies, upgrades, bound, placed, ledger, .. } = self;
        World { clusters, reports, policies, upgrades, bound, placed, ledger }
    }

    pub fn decide(&mut self, name: &str) -> Option<Time> {
        let decision = cgu::decide(&self.upgrades[&key(name)], &self.world(), self.now);
        self.edits.extend(decision.edits.iter().map(|(cluster, edits)| (cluster.clone(), cgu::edit_patch(edits))));
        let is_news = |notice: &Notice| !notice.repeats() || !self.notices.contains(notice);
        let news: Vec<_> = decision.notices.into_iter().filter(is_news).collect();
        self.notices.extend(news);
        let stored = self.cgu(name);
        stored.metadata.finalizers = Some(vec![CGU_FINALIZER.into()]);
        stored.status = decision.status;
        let annotations = stored.metadata.annotations.get_or_insert_default();
        for (key, value) in decision.annotations {
            annotations.remove(key);
            annotations.extend(value.map(|value| (key.into(), value)));
        }
        decision.wake
    }

    pub fn admit(&mut self) {
        let world = self.world();
        let claims = Vec::from_iter(self.upgrades.values().filter_map(|upgrade| cgu::claim(upgrade, &world, self.now)));
        self.ledger = gate::settle(&world, &claims);
    }

    pub fn obey(&mut self, cluster: &str) {
        let Some(order) = gate::order(&self.ledger, cluster) else { return };
        if !self.report(cluster).connection.connected {
            return;
        }
        let phase = if order.revoked { GrantPhase::Stopped } else { GrantPhase::Running };
        self.report(cluster).observed.grant =
            Some(GrantReport { id: order.id, phase: Some(phase), ..Default::default() });
        if order.revoked || self.stuck.contains(cluster) || order.deadline.is_some_and(|last| self.now > last) {
            return;
        }
        for policy in order.enforce.iter().map(|policy| &policy[3..]) {
            if self.verdict(cluster, policy).compliant.replace(Compliance::Compliant) != Some(Compliance::Compliant) {
                self.fixes.push(format!("{cluster}/{policy}"));
            }
        }
    }

    /// Runs until nothing changes, and gives the earliest wake-up.
    pub fn settle(&mut self) -> Option<Time> {
        for _ in 0..1000 {
            let before = (self.upgrades.clone(), self.ledger.clone(), self.reports.clone());
            let wake = before.0.keys().filter_map(|upgrade| self.decide(&upgrade.name)).min();
            self.admit();
            before.2.keys().for_each(|cluster| self.obey(&cluster.name));
            if before == (self.upgrades.clone(), self.ledger.clone(), self.reports.clone()) {
                return wake;
            }
        }
        panic!("the planner does not come to rest");
    }

    /// Lets time pass, waking only when asked to.
    pub fn wait(&mut self, seconds: i64) {
        let end = self.now.plus(seconds);
        while let Some(wake) = self.settle().filter(|wake| *wake <= end) {
            assert!(wake > self.now, "a wake-up in the past would spin");
            self.now = wake;
        }
        self.now = end;
    }

    /// The last condition, as the table columns print it.
    pub fn state(&mut self, name: &str) -> String {
        self.settle();
        let last = self.cgu(name).status.conditions.last().unwrap();
        format!("{}: {}", last.reason, last.message)
    }

    pub fn outcomes(&mut self, name: &str) -> String {
        let word = |outcome: &Outcome| format!("{}={}", outcome.name, outcome.state.unwrap());
        Vec::from_iter(self.cgu(name).status.clusters.iter().map(word)).join(" ")
    }

    pub fn reason(&self, name: &str, cluster: &str) -> String {
        match &cgu::standing(&self.upgrades[&key(name)], &self.world(), self.now)[cluster] {
            cgu::Standing::Waiting(wait) => wait.reason.to_string(),
            other => format!("{other:?}"),
        }
    }
}
