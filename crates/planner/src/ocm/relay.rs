//! The report that an agent would give of a cluster, from what the OCM hub says of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Condition, Key, Object};

use super::mirror::{Mirror, Site};
use super::names::owner_of;
use super::shelf::{Owned, within};
use super::works;
use crate::Objects;
use crate::world::WORK_STEP;

/// `None` for a cluster that is declared and has never joined.
fn connection(cluster: &ManagedCluster) -> Option<Connection> {
    let find = |kind| Condition::find(&cluster.status.conditions, kind);
    let available = find(CONDITION_AVAILABLE);
    // With no such condition nothing says that the cluster is away, and OCM's controllers may be slow or absent.
    let connected = available.is_none_or(Condition::is_true);
    let awaits_join = find(CONDITION_ACCEPTED).is_some() && !find(CONDITION_JOINED).is_some_and(Condition::is_true);
    let since = available.and_then(|it| it.last_transition_time);
    (connected || !awaits_join).then(|| Connection { connected, since, ..Connection::default() })
}

impl Mirror {
    /// Works out the reports of the clusters that a change has touched, and gives their names.
    pub fn refresh(&mut self, clusters: &Objects<ManagedCluster>, ledger: &Grants) -> BTreeSet<String> {
        let stale = std::mem::take(&mut self.stale);
        for name in &stale {
            let (key, mut site) = (Key::global(name), self.sites.remove(name).unwrap_or_default());
            site.copies = self.list_copies(name, &site);
            self.bound.remove(name);
            self.reports.remove(&key);
            if let Some(cluster) = clusters.get(&key) {
                self.bound.insert(name.clone(), self.list_bound(&site));
                let report = connection(cluster).map(|connection| self.report(name, &site, connection, ledger));
                self.reports.extend(report.map(|report| (key.clone(), Arc::new(report))));
            }
            if !(site.verdicts.is_empty() && site.enforced.is_empty() && site.copies.is_empty()) {
                self.sites.insert(name.clone(), site);
            }
        }
        stale
    }

    fn list_copies(&self, cluster: &str, site: &Site) -> Vec<AssignedPolicy> {
        let listed = within(&self.copies, cluster).map(|copy| {
            let root = self.roots.get(copy.name()).and_then(|root| root.policy.spec.remediation_action);
            let is_users = copy.is_enforce && (root == Some(Action::Enforce) || !site.lent.contains(copy.name()));
            AssignedPolicy {
                name: copy.name().into(),
                action: Some(if is_users { Action::Enforce } else { Action::Inform }),
                is_faulty: copy.is_unresolved,
                ..AssignedPolicy::default()
            }
        });
        listed.collect()
    }

    /// The roots decide which policies are bound, not the copies.
    fn list_bound(&self, site: &Site) -> Vec<AssignedPolicy> {
        let bound = site.verdicts.keys().filter_map(|name| {
            let root = self.roots.get(name)?;
            let copy = site.copies.iter().find(|copy| copy.name == *name && copy.action == Some(Action::Enforce));
            let action = copy.map_or(root.policy.spec.remediation_action, |copy| copy.action);
            Some(AssignedPolicy { name: name.clone(), revision: root.revision.clone(), action, ..Default::default() })
        });
        bound.collect()
    }

    fn report(&self, cluster: &str, site: &Site, connection: Connection, ledger: &Grants) -> TargetReport {
        let policies = site.verdicts.iter().filter_map(|(name, (verdict, last_lapse))| {
            let enforcer = site.enforced.iter().find(|it| it.policy == *name && *verdict != Compliance::Compliant);
            let detail = enforcer.and_then(|it| self.unbound(&it.owner)).map(|message| TemplateReport {
                template_meta: Named { name: "placement".into() },
                history: vec![HistoryEntry { message, last_timestamp: None }],
                ..TemplateReport::default()
            });
            Some(PolicyReport {
                name: name.clone(),
                revision: self.roots.get(name)?.revision.clone(),
                compliant: Some(*verdict),
                last_lapse: *last_lapse,
                details: Vec::from_iter(detail),
                ..PolicyReport::default()
            })
        });
        let grant = ledger.of(cluster).map(|(grant, holder)| self.answer(cluster, site, grant, holder));
        let works = self.works.within(cluster).filter(|it| !it.is_deleting()).map(works::report).collect();
        let cluster_facts = ClusterFacts { platform: self.platform(cluster), ..ClusterFacts::default() };
        TargetReport {
            connection,
            observed: Observed {
                grant,
                policies: policies.collect(),
                works,
                cluster: cluster_facts,
                ..Observed::default()
            },
            relayed: Some(Relayed {}),
            ..TargetReport::at(&Key::global(cluster))
        }
    }

    /// A step that is granted and not enforced yet is "expired": the gate ends it if its start-by time passes.
    fn answer(&self, cluster: &str, site: &Site, grant: &Grant, holder: &Holder) -> GrantReport {
        let owner = owner_of(&holder.rollout);
        let mut enforced = site.enforced.iter().filter(|it| it.owner == owner);
        let phase = match grant.steps.last().and_then(|step| holder.steps.get(*step)) {
            _ if grant.state == GrantState::Revoked => {
                if enforced.next().is_some() || self.is_acting_on(cluster) {
                    GrantPhase::Running
                } else {
                    GrantPhase::Stopped
                }
            }
            None => GrantPhase::Running,
            // An action that has run leaves no trace until its view is answered, so a leg counts as begun at once.
            Some(step) if step.is_empty() => GrantPhase::Running,
            Some(step) => {
                let has_begun = match step.starts_with(WORK_STEP) {
                    true => self.works.within(cluster).any(|it| it.owner().as_ref() == Some(&owner)),
                    false => enforced.any(|it| it.policy == *step),
                };
                if has_begun { GrantPhase::Running } else { GrantPhase::Expired }
            }
        };
        let unbegun = phase == GrantPhase::Expired;
        GrantReport { id: grant.id.clone(), phase: Some(phase), turn: grant.turn, unbegun, ..Default::default() }
    }
}
