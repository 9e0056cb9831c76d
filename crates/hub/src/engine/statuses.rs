//! The statuses that add up the fleet. They are for people: no decision reads them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, MAX_LISTED_CLUSTERS, Object, Time};
use waveguide_planner::Walk;
use waveguide_policy::place::{self, Fit, Link, Member, Placed, placer_id};

use super::binder::Binder;
use super::snapshot::Snapshot;

pub struct Statuses<'a> {
    pub view: &'a Snapshot,
    pub binder: &'a Binder,
    pub now: Time,
}

fn placed_by(links: Option<&Vec<Link>>) -> Vec<PlacedBy> {
    links.into_iter().flatten().map(|link| link.via.clone()).collect()
}

impl Statuses<'_> {
    fn verdicts(&self, policy: &Key) -> impl Iterator<Item = (&String, Option<Compliance>)> {
        let both = self.binder.members.get(policy).zip(self.binder.copies.get(policy));
        both.into_iter().flat_map(move |(members, (_, copy))| {
            let chosen = members.iter().filter(|(_, fit)| **fit == Fit::Chosen);
            let (mut bound, mut reports) = (Walk::through(&self.binder.bound), Walk::through(&self.view.reports));
            chosen.map(move |(cluster, _)| {
                let own = bound.to(cluster).into_iter().flatten().find(|bound| bound.name == copy.name);
                (cluster, own.and_then(|own| reports.to(cluster)?.observed.verdict(own)))
            })
        })
    }

    pub fn policy(&self, policy: &Policy) -> PolicyStatus {
        let key = policy.key();
        let mut status = PolicyStatus {
            placement: placed_by(self.binder.links.policies.get(&key)),
            observed_generation: policy.metadata.generation,
            ..PolicyStatus::default()
        };
        let verdicts = Vec::from_iter(self.verdicts(&key));
        verdicts.iter().for_each(|(_, compliant)| status.counts.add(*compliant));
        status.compliant = Compliance::roll_up(verdicts.iter().map(|(_, compliant)| *compliant));
        if verdicts.len() <= MAX_LISTED_CLUSTERS {
            let entry = |(name, compliant): (&String, _)| ClusterVerdict {
                clustername: name.clone(),
                clusternamespace: name.clone(),
                compliant,
            };
            status.status = verdicts.into_iter().map(entry).collect();
        }
        status
    }

    pub fn policy_set(&self, set: &PolicySet) -> PolicySetStatus {
        let links = self.binder.links.sets.get(&set.key());
        let is_ours = |cluster: &str| {
            let fit = |id: &str| self.binder.placers.get(id)?.fits.get(cluster).copied();
            Placed::by(links.into_iter().flatten(), cluster, fit).is_some()
        };
        let members = Vec::from_iter(set.spec.policies.iter().map(|name| {
            let key = Key::new(set.ns(), name);
            let verdicts = self.verdicts(&key).filter(|(cluster, _)| is_ours(cluster)).map(|(_, verdict)| verdict);
            let member = match self.view.policies.get(&key) {
                None => Member::Deleted,
                Some(policy) if policy.spec.disabled => Member::Disabled,
                Some(_) => Member::Judged(Compliance::roll_up(verdicts)),
            };
            (name.as_str(), member)
        }));
        let (compliant, status_message) = place::set_status(&members);
        PolicySetStatus { compliant, status_message, placement: placed_by(links) }
    }

    pub fn placement(&self, placement: &Placement) -> PlacementStatus {
        let mut status = placement.status.clone();
        if let Some(placer) = self.binder.placers.get(&placer_id(Placement::KIND, &placement.key())) {
            placer
                .conditions(placement.ns())
                .into_iter()
                .for_each(|condition| _ = condition.set(&mut status.conditions, self.now));
            status.number_of_selected_clusters = Some(placer.chosen().count() as i64);
        }
        status
    }

    pub fn rule(&self, rule: &PlacementRule) -> PlacementRuleStatus {
        let placer = self.binder.placers.get(&placer_id(PlacementRule::KIND, &rule.key()));
        let chosen = placer.into_iter().flat_map(|placer| placer.chosen()).take(MAX_LISTED_CLUSTERS);
        let decision = |name: &String| Decision { cluster_name: name.clone(), cluster_namespace: name.clone() };
        PlacementRuleStatus { decisions: chosen.map(decision).collect() }
    }

    fn with(&self, old: &Conditions, condition: Condition) -> Conditions {
        let mut status = old.clone();
        condition.set(&mut status.conditions, self.now);
        status
    }

    pub fn cluster_set(&self, set: &ManagedClusterSet) -> Conditions {
        let count = self.view.clusters.values().filter(|cluster| place::in_set(set, cluster)).count();
        let reason = if count == 0 { "NoClusterMatched" } else { "ClustersSelected" };
        self.with(
            &set.status,
            Condition::new("ClusterSetEmpty", count == 0, reason, format!("{count} ManagedClusters selected")),
        )
    }

    pub fn set_binding(&self, binding: &ManagedClusterSetBinding) -> Conditions {
        let name = &binding.spec.cluster_set;
        let condition = match self.view.cluster_sets.contains_key(&Key::global(name)) {
            true => Condition::new("Bound", true, "ClusterSetBound", format!("The cluster set {name} is bound")),
            false => Condition::new("Bound", false, "ClusterSetNotFound", format!("There is no cluster set {name}")),
        };
        self.with(&binding.status, condition)
    }

    pub fn fleet(&self) -> FleetTotals {
        let (mut compliance, mut reports) = (Counts::default(), Walk::through(&self.view.reports));
        for (cluster, policies) in &self.binder.bound {
            let report = reports.to(cluster);
            compliance.add(Compliance::roll_up(policies.iter().map(|policy| report?.observed.verdict(policy))));
        }
        let available = self.view.clusters.values().filter(|cluster| cluster.available() == Some(true)).count();
        FleetTotals { clusters: self.view.clusters.len(), available, compliance }
    }

    /// The content that no policy and no Assignment names, and that is not `pinned`.
    pub fn unused_content<'s>(&'s self, pinned: BTreeSet<&'s String>) -> impl Iterator<Item = &'s Arc<PolicyContent>> {
        let assigned = self.view.estate.assignments.values().flat_map(|assignment| assignment.contents());
        let current = self.binder.copies.values().map(|(hash, _)| hash).chain(self.binder.renderer.hashes());
        let mut unused =
            HashMap::<_, _>::from_iter(self.view.contents.iter().map(|(key, content)| (&key.name, content)));
        // Mostly all of it is current, and no Assignment is looked at.
        for hash in current.chain(pinned).chain(assigned) {
            if unused.remove(hash).is_some() && unused.is_empty() {
                break;
            }
        }
        unused.into_values()
    }
}
