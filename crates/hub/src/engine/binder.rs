//! Which policies each cluster gets. A change to one cluster is worked out for that cluster alone, unless a placement
//! caps its number of clusters.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_policy::place::{self, Fit, Links, Placed, Placer, placer_id};

use super::renderer::Renderer;
use super::snapshot::{Changes, Snapshot};

#[derive(Default)]
pub struct Binder {
    pub placers: BTreeMap<String, Placer>,
    pub links: Links,
    /// Each policy that is in force and has a binding, as its clusters get it unless it has hub templates,
    /// with the hash of that.
    pub copies: BTreeMap<Key, (String, PolicyCopy)>,
    /// By policy, its clusters.
    pub members: BTreeMap<Key, BTreeMap<String, Fit>>,
    /// By cluster, its policies.
    pub bound: BTreeMap<String, Vec<AssignedPolicy>>,
    pub placed: BTreeSet<String>,
    pub renderer: Renderer,
    /// What placements chose under an earlier hub.
    inherited: Option<BTreeMap<String, BTreeMap<String, Fit>>>,
}

impl Binder {
    /// Gives the clusters whose Assignment may now be out of date.
    pub fn update(&mut self, view: &Snapshot, changes: &Changes, now: Time) -> BTreeSet<String> {
        let mut moved = self.replace_placers(view, changes, now);
        for placer in self.placers.values_mut() {
            moved.extend(placer.reconsider(&view.clusters, Some(&changes.clusters), now));
        }
        if changes.policies {
            self.links = Links::new(view.bindings.values().map(|binding| &**binding), |key| {
                view.policy_sets.get(key).map(|set| &**set)
            });
            let policies = self.links.policies.keys().filter_map(|key| view.policies.get(key));
            let copies = policies.filter(|policy| !policy.spec.disabled && !policy.is_deleting()).map(|policy| {
                let copy = place::copy(policy, |key| Some(view.policy_sets.get(key)?.spec.policies.clone()));
                (policy.key(), (copy.hash(), copy))
            });
            self.copies = copies.collect();
            self.renderer.set_policies(self.copies.iter().map(|(key, (_, copy))| (&*view.policies[key], copy)));
            self.members.clear();
            moved.extend(self.bound.keys().cloned().chain(view.clusters.keys().map(|key| key.name.clone())));
        }
        moved.extend(self.renderer.invalidate(view, changes));
        if changes.policies || !moved.is_empty() {
            self.rebind(view, &moved);
        }
        let is_member =
            |policy: &Key, cluster: &str| self.members.get(policy).is_some_and(|it| it.contains_key(cluster));
        if changes.policies {
            self.renderer.retain(is_member);
        }
        let rendered = self.renderer.work(view, is_member, now);
        if !rendered.is_empty() {
            self.rebind(view, &rendered);
            moved.extend(rendered);
        }
        moved
    }

    fn replace_placers(&mut self, view: &Snapshot, changes: &Changes, now: Time) -> BTreeSet<String> {
        let inherited = self.inherited.get_or_insert_with(|| {
            let mut choices = BTreeMap::<String, BTreeMap<_, _>>::new();
            for (key, assignment) in &view.estate.assignments {
                for id in &assignment.chosen_by {
                    choices.entry(id.clone()).or_default().insert(key.name.clone(), Fit::Chosen);
                }
            }
            choices
        });
        let mut moved = BTreeSet::new();
        let reselected = view.placements.keys().filter(|_| changes.sets);
        for key in BTreeSet::from_iter(changes.placers.iter().chain(reselected)) {
            for kind in [Placement::KIND, PlacementRule::KIND] {
                let id = placer_id(kind, key);
                let fits =
                    self.placers.remove(&id).map(|old| old.fits).or_else(|| inherited.remove(&id)).unwrap_or_default();
                moved.extend(fits.keys().cloned());
                let placer = if kind == Placement::KIND {
                    let here = view.set_bindings.values().filter(|binding| binding.ns() == key.namespace);
                    let sets =
                        here.filter_map(|binding| view.cluster_sets.get(&Key::global(&binding.spec.cluster_set)));
                    view.placements
                        .get(key)
                        .map(|placement| Placer::of_placement(placement, &Vec::from_iter(sets.cloned()), fits))
                } else {
                    view.rules.get(key).map(|rule| Placer::of_rule(rule, fits))
                };
                if let Some(mut placer) = placer {
                    moved.extend(placer.reconsider(&view.clusters, None, now));
                    self.placers.insert(id, placer);
                }
            }
        }
        moved
    }

    fn rebind(&mut self, view: &Snapshot, clusters: &BTreeSet<String>) {
        clusters.iter().for_each(|cluster| _ = self.bound.remove(cluster));
        for (key, (hash, copy)) in &self.copies {
            let (links, members) = (&self.links.policies[key], self.members.entry(key.clone()).or_default());
            let fits = Vec::from_iter(links.iter().filter_map(|link| Some(&self.placers.get(&link.placer)?.fits)));
            let candidates: BTreeSet<String> = if clusters.len() <= fits.iter().map(|fits| fits.len()).sum() {
                clusters.clone()
            } else {
                let known = fits.iter().flat_map(|fits| fits.keys()).chain(members.keys());
                known.filter(|name| clusters.contains(*name)).cloned().collect()
            };
            for cluster in candidates {
                members.remove(&cluster);
                let fit = |id: &str| self.placers.get(id)?.fits.get(&cluster).copied();
                if let Some(placed) = Placed::by(links, &cluster, fit) {
                    members.insert(cluster.clone(), placed.fit);
                    let mut assigned = AssignedPolicy {
                        name: copy.name.clone(),
                        content: hash.clone(),
                        revision: copy.revision.clone(),
                        action: placed.action(&view.policies[key]),
                        ..AssignedPolicy::default()
                    };
                    self.renderer.fill(key, &cluster, &mut assigned);
                    self.bound.entry(cluster).or_default().push(assigned);
                } else {
                    self.renderer.forget(key, &cluster);
                }
            }
        }
        self.placed =
            self.members.iter().filter(|(_, members)| !members.is_empty()).map(|(key, _)| key.dotted()).collect();
    }

    pub fn chosen_by(&self, cluster: &str) -> Vec<String> {
        self.placers.iter().filter(|(_, placer)| placer.fits.contains_key(cluster)).map(|(id, _)| id.clone()).collect()
    }

    pub fn wake(&self) -> Option<Time> {
        self.placers.values().filter_map(|placer| placer.wake).min()
    }
}
