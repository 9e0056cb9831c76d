//! What an OCM hub holds, indexed by cluster. The caller says what has changed, and only that is looked at again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::ocm::*;
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, digest};

use super::Job;
use super::shelf::Shelf;
use crate::{Objects, World};

#[derive(Clone, Default)]
pub struct Mirror {
    /// Whether the Ledger and the Assignments can be stored, as Rollouts need.
    pub has_ledger: bool,
    /// Whether an upgrade that the world lacks is surely gone.
    pub has_all_upgrades: bool,
    /// The images of the Jobs that pre-cache and that back up.
    pub precache_image: String,
    pub recovery_image: String,
    pub(crate) copies: Objects<ReplicatedPolicy>,
    pub(super) placements: Shelf<Generated<Placement>>,
    pub(super) rules: Shelf<Generated<PlacementRule>>,
    pub(super) bindings: Shelf<Generated<PlacementBinding>>,
    pub(super) views: Shelf<ManagedClusterView>,
    pub(super) actions: Shelf<ManagedClusterAction>,
    pub(super) works: Shelf<ManifestWork>,
    /// By `<namespace>.<name>`.
    pub(super) roots: BTreeMap<String, Root>,
    pub(super) sites: BTreeMap<String, Site>,
    pub(super) stale: BTreeSet<String>,
    pub(super) reports: Objects<TargetReport>,
    pub(super) bound: BTreeMap<String, Vec<AssignedPolicy>>,
    placed: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct Root {
    pub policy: Arc<Policy>,
    /// A hash of the spec. No verdict names it.
    pub revision: String,
}

#[derive(Clone, Default)]
pub(super) struct Site {
    /// By policy: the root's word on the cluster, and when it last ceased to be Compliant.
    pub verdicts: BTreeMap<String, (Compliance, Option<Time>)>,
    pub enforced: Vec<Enforced>,
    /// The policies whose copy may say `enforce` only because a rollout made it so.
    pub lent: BTreeSet<String>,
    pub copies: Vec<AssignedPolicy>,
}

/// A rollout's Placement names the cluster.
#[derive(Clone, PartialEq)]
pub(super) struct Enforced {
    pub owner: String,
    pub policy: String,
}

impl Mirror {
    pub fn world<'a>(
        &'a self,
        clusters: &'a Objects<ManagedCluster>,
        policies: &'a Objects<Policy>,
        upgrades: &'a Objects<ClusterGroupUpgrade>,
        ledger: &'a Grants,
    ) -> World<'a> {
        World { clusters, reports: &self.reports, policies, upgrades, bound: &self.bound, placed: &self.placed, ledger }
    }

    /// The cluster's copies. One that only a rollout has turned to `enforce` counts as `inform`.
    pub(crate) fn copies_of(&self, cluster: &str) -> &[AssignedPolicy] {
        self.sites.get(cluster).map_or(&[], |site| &site.copies)
    }

    /// These clusters, or their grants, have changed.
    pub fn touch(&mut self, clusters: impl IntoIterator<Item = String>) {
        self.stale.extend(clusters);
    }

    fn site(&mut self, cluster: &str) -> &mut Site {
        self.stale.insert(cluster.into());
        self.sites.entry(cluster.into()).or_default()
    }

    pub fn set_root(&mut self, key: &Key, new: Option<Arc<Policy>>, now: Time) {
        let (name, version) = (key.dotted(), |it: &Policy| (it.metadata.uid.clone(), it.metadata.generation));
        let old = self.roots.remove(&name);
        let kept = old.as_ref().filter(|old| Some(version(&old.policy)) == new.as_deref().map(version));
        let before = old.as_ref().map_or(&[][..], |old| &old.policy.status.status);
        let after = new.as_ref().map_or(&[][..], |new| &new.status.status);
        if before.iter().map(|it| &it.clustername).ne(after.iter().map(|it| &it.clustername)) {
            let listed = BTreeSet::from_iter(after.iter().map(|it| &it.clustername));
            for gone in before.iter().filter(|it| !listed.contains(&it.clustername)) {
                self.site(&gone.clustername).verdicts.remove(&name);
            }
        }
        for (index, item) in after.iter().enumerate() {
            let verdict = item.compliant.unwrap_or(Compliance::NonCompliant);
            let held = || Some(self.sites.get(&item.clustername)?.verdicts.get(&name)?.0);
            if kept.is_none() || before.get(index) != Some(item) && held() != Some(verdict) {
                let entry = self.site(&item.clustername).verdicts.entry(name.clone()).or_insert((verdict, None));
                let has_lapsed = entry.0 == Compliance::Compliant && verdict != Compliance::Compliant;
                *entry = (verdict, has_lapsed.then_some(now).or(entry.1));
            }
        }
        match after.is_empty() {
            true => self.placed.remove(&name),
            false => self.placed.insert(name.clone()),
        };
        if let Some(policy) = new {
            let hash = || digest(serde_json::to_vec(&policy.spec).unwrap_or_default())[..16].into();
            self.roots.insert(name, Root { revision: kept.map_or_else(hash, |old| old.revision.clone()), policy });
        }
    }

    pub fn set_copy(&mut self, key: &Key, new: Option<Arc<ReplicatedPolicy>>) {
        let new = new.filter(|copy| key.name.contains('.') && !copy.is_talms);
        let site = self.site(&key.namespace);
        if !new.as_deref().is_some_and(|copy| copy.is_enforce) && site.enforced.iter().all(|it| it.policy != key.name) {
            site.lent.remove(&key.name);
        }
        self.copies.remove(key);
        self.copies.extend(new.map(|new| (key.clone(), new)));
    }

    /// Remembers which copies the stored rollouts may have turned to `enforce`. A slow propagator leaves them so for a
    /// while after the Placements are gone, and an upgrade must not leave such a policy out.
    pub fn recall(
        &mut self,
        upgrades: &Objects<ClusterGroupUpgrade>,
        rollouts: &Objects<Rollout>,
        assignments: &Objects<Assignment>,
    ) {
        let mut lent = Vec::new();
        for status in upgrades.values().map(|it| &it.status).filter(|status| status.phase() != Phase::Preparing) {
            for policy in status.managed_policies_for_upgrade.iter().map(|it| it.key().dotted()) {
                let copies = status.remediation_plan.iter().flatten().map(|cluster| Key::new(cluster, &policy));
                lent.extend(copies.filter(|key| self.copies.get(key).is_some_and(|copy| copy.is_enforce)));
            }
        }
        for rollout in rollouts.values() {
            for (cluster, _) in
                assignments.iter().filter(|(_, it)| it.outcomes.get(rollout.id()).is_some_and(|work| work.touched))
            {
                lent.extend(rollout.status.pinned.iter().map(|step| Key::new(&cluster.name, &step.policy.name)));
            }
        }
        lent.into_iter().for_each(|copy| _ = self.site(&copy.namespace).lent.insert(copy.name));
    }

    pub fn set_placement(&mut self, key: &Key, new: Option<Arc<Generated<Placement>>>) {
        let old = self.placements.set(key, new.clone());
        self.replace_placer(old.as_deref(), new.as_deref());
    }

    pub fn set_rule(&mut self, key: &Key, new: Option<Arc<Generated<PlacementRule>>>) {
        let old = self.rules.set(key, new.clone());
        self.replace_placer(old.as_deref(), new.as_deref());
    }

    fn replace_placer<T: Generable>(&mut self, old: Option<&Generated<T>>, new: Option<&Generated<T>>) {
        for (placer, is_new) in [(old, false), (new, true)] {
            let Some((placer, owner)) = placer.and_then(|it| Some((it, it.owner.clone()?))) else { continue };
            let entry = Enforced { owner, policy: Key::new(placer.ns(), &placer.form.policy).dotted() };
            for cluster in &placer.form.clusters {
                let site = self.site(cluster);
                if is_new {
                    site.lent.insert(entry.policy.clone());
                    site.enforced.push(entry.clone());
                } else if let Some(at) = site.enforced.iter().position(|it| *it == entry) {
                    site.enforced.swap_remove(at);
                }
            }
        }
    }

    pub fn set_binding(&mut self, key: &Key, new: Option<Arc<Generated<PlacementBinding>>>) {
        self.bindings.set(key, new);
    }

    pub fn set_view(&mut self, key: &Key, new: Option<Arc<ManagedClusterView>>) {
        self.stale.extend(key.name.starts_with(super::updates::PREFIX).then(|| key.namespace.clone()));
        self.views.set(key, new);
    }

    pub fn set_action(&mut self, key: &Key, new: Option<Arc<ManagedClusterAction>>) {
        self.stale.extend(key.name.starts_with(super::updates::PREFIX).then(|| key.namespace.clone()));
        self.actions.set(key, new);
    }

    pub fn set_work(&mut self, key: &Key, new: Option<Arc<ManifestWork>>) {
        self.stale.insert(key.namespace.clone());
        self.works.set(key, new);
    }

    pub(super) fn image_of(&self, job: Job) -> &str {
        if job == Job::Precache { &self.precache_image } else { &self.recovery_image }
    }

    /// Why one of a rollout's Placements can select nothing, in TALM's words.
    pub(crate) fn unbound(&self, owner: &str) -> Option<String> {
        self.placements.of(owner).find_map(|placement| {
            let fault = placement.form.unbound.as_ref()?;
            Some(format!(
                "Placement {:?} in namespace {:?} cannot select clusters: {}. Create a ManagedClusterSetBinding for \
                 the \"default\" ManagedClusterSet in the policy namespace.",
                placement.name(),
                placement.ns(),
                fault
            ))
        })
    }
}
