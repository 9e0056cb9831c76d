//! Cluster updates on an OCM hub. Views bring the objects that an agent would read, and actions make its writes.
//!
//! A view shows one object, by name. So the pools are those that a step names, and the operators those whose
//! Subscriptions are in the cluster's policies. All Rollouts share one set of views for each cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use waveguide_api::resources::ocm::{FOR_UPDATE, ManagedClusterAction, ManagedClusterView};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, digest, names};
use waveguide_policy::operators::text;
use waveguide_policy::updates::{self, Sight};
use waveguide_policy::{Read, Resource};

use super::approvals::subscriptions;
use super::mirror::Mirror;
use super::views::Seen;
use super::write::{Chores, Write};
use crate::{Scene, cgu, gate};

pub(super) const PREFIX: &str = "waveguide-";
/// The seconds between a view's answers: for a cluster that is being updated, and for one that waits.
const INTERVALS: [u64; 2] = [10, 60];

fn is_ours(object: &&impl Object) -> bool {
    object.label_map().contains_key(FOR_UPDATE)
}

fn name_of(at: &Read) -> String {
    format!("{PREFIX}{}-{}", at.resource.kind.to_lowercase(), &digest(format!("{}/{}", at.namespace, at.name))[..10])
}

impl Mirror {
    fn see(&self, cluster: &str, at: &Read) -> Seen {
        Seen::of(self.views.get(&Key::new(cluster, name_of(at))))
    }

    /// The error says why the cluster is not known.
    fn sight(&self, cluster: &str) -> Result<Sight, String> {
        let mut sight = Sight::default();
        let Seen::Found(version) = self.see(cluster, &updates::cluster_version()) else {
            return Err(match self.see(cluster, &updates::cluster_version()) {
                Seen::Absent => "it has no ClusterVersion, so it is no OpenShift or OKD cluster".into(),
                Seen::Error(why) => why,
                _ => "the view of its ClusterVersion has not been answered".into(),
            });
        };
        let needed = [updates::admin_gates(), updates::admin_acks(), pool("master"), pool("worker")];
        if needed.iter().any(|at| matches!(self.see(cluster, at), Seen::Missing)) {
            return Err("its views have not all been made".into());
        }
        for view in self.views.within(cluster).filter(is_ours).filter(|view| !view.is_deleting()) {
            let found = match Seen::of(Some(view)) {
                Seen::Found(found) => found,
                Seen::Error(why) => return Err(why),
                Seen::Unanswered(_) => return Err(format!("its view {} has not been answered", view.name())),
                Seen::Absent | Seen::Missing => continue,
            };
            match (text(&found, "/kind"), text(&found, "/metadata/name")) {
                ("ConfigMap", "admin-gates") => sight.gates = found,
                ("ConfigMap", _) => sight.acks = found,
                ("MachineConfigPool", _) => sight.pools.push(found),
                ("ClusterServiceVersion", _) => sight.csvs.push(found),
                ("Subscription", _)
                    if csv_of(&found).is_some_and(|at| matches!(self.see(cluster, &at), Seen::Missing)) =>
                {
                    return Err("the views of its operators have not all been made".into());
                }
                _ => {}
            }
        }
        Ok(Sight { version, ..sight })
    }

    pub(super) fn platform(&self, cluster: &str) -> Option<Box<Platform>> {
        self.views.within(cluster).find(is_ours)?;
        updates::platform(&self.sight(cluster).ok()?).map(Box::new)
    }

    pub(crate) fn why_unseen(&self, cluster: &str) -> String {
        self.sight(cluster).err().unwrap_or_default()
    }

    /// Whether an action of an update may yet run on the cluster.
    pub(super) fn is_acting_on(&self, cluster: &str) -> bool {
        self.actions.within(cluster).filter(is_ours).any(|action| !action.is_deleting())
    }
}

fn pool(name: &str) -> Read {
    Read::new(&updates::pools().resource, "", name)
}

/// The name comes from the cluster, and goes into a view.
fn csv_of(subscription: &Value) -> Option<Read> {
    let name = Some(text(subscription, "/status/installedCSV")).filter(|name| names::dns_subdomain(name).is_ok())?;
    Some(Read::new(&Resource::csvs(), text(subscription, "/metadata/namespace"), name))
}

/// The clusters that need views, each with its pools besides the usual two.
fn watched<'a>(scene: &Scene<'a>) -> BTreeMap<&'a str, BTreeSet<&'a String>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for rollout in scene.estate.rollouts.values().filter(|it| !it.is_deleting()) {
        let Some(wanted) = rollout.update() else { continue };
        let named = BTreeSet::from_iter(rollout.spec.targets.iter().map(String::as_str));
        for cluster in scene.world.clusters.values() {
            let work = scene.outcome(cluster.name(), rollout.id());
            let is_selected = || match &rollout.spec.selector {
                Some(selector) => selector.matches(cluster.label_map()),
                None => named.contains(cluster.name()),
            };
            let is_through = work.is_some_and(|it| matches!(it.state, WorkState::Done | WorkState::Unneeded));
            let is_open = !rollout.phase().has_ended() && !is_through && is_selected();
            let is_left =
                work.is_some_and(|it| it.unwell || it.update.as_ref().is_some_and(|it| !it.paused.is_empty()));
            if is_open || is_left || scene.world.ledger.held_by(cluster.name(), rollout.id()).is_some() {
                all.entry(cluster.name()).or_default().extend(&wanted.pools);
            }
        }
    }
    all
}

pub(super) fn chores(scene: &Scene, mirror: &Mirror) -> Chores {
    let (mut chores, mut kept) = (Chores { owner: FOR_UPDATE.into(), ..Chores::default() }, BTreeSet::new());
    let (watched, mut subscribed) = (watched(scene), BTreeMap::new());
    let labelled = |spec: Value| json!({"metadata": {"labels": {FOR_UPDATE: ""}}, "spec": spec});
    for (cluster, pools) in &watched {
        let mut reads = vec![updates::cluster_version(), updates::admin_gates(), updates::admin_acks()];
        reads.extend(["master", "worker"].into_iter().chain(pools.iter().map(|it| it.as_str())).map(pool));
        for bound in scene.world.policies_of(cluster) {
            let stated = subscribed.entry(&bound.name).or_insert_with(|| {
                let content = mirror.roots.get(&bound.name).and_then(|root| cgu::subscriptions_of(&root.policy));
                let all = subscriptions(content.as_ref(), None).into_iter();
                let all = all.filter(|it| names::dns_subdomain(&it.name).and(names::dns_label(&it.namespace)).is_ok());
                Vec::from_iter(all.map(|it| Read::new(&Resource::subscriptions(), &it.namespace, &it.name)))
            });
            for at in stated.iter() {
                reads.push(at.clone());
                reads.extend(if let Seen::Found(found) = mirror.see(cluster, at) { csv_of(&found) } else { None });
            }
        }
        let order = gate::order(scene.world.ledger, cluster).filter(|order| !order.revoked);
        let interval = INTERVALS[usize::from(!scene.world.ledger.grants.contains_key(*cluster))];
        for at in reads {
            let key = Key::new(*cluster, name_of(&at));
            let resource = format!("{}.{}", at.resource.plural, at.resource.group());
            let mut scope =
                json!({"resource": resource.trim_end_matches('.'), "name": at.name, "updateIntervalSeconds": interval});
            if !at.namespace.is_empty() {
                scope["namespace"] = at.namespace.into();
            }
            match mirror.views.get(&key) {
                _ if !kept.insert(key.clone()) => {}
                Some(view) if view.spec.get("scope") == Some(&scope) => {}
                Some(view) => chores.patch(view, json!({"spec": {"scope": scope}}), false),
                None => chores.writes.push(Write::create::<ManagedClusterView>(
                    key,
                    labelled(json!({"scope": scope})),
                    false,
                )),
            }
        }
        let Some((order, sight)) = order.and_then(|order| Some((order.update?, mirror.sight(cluster).ok()?))) else {
            continue;
        };
        for (at, mut object) in updates::writes(&order, &sight) {
            // An action removes the fields that its template lacks, and the resource version keeps it from a second run.
            object.as_object_mut().map(|fields| fields.remove("status"));
            let verb = if object["metadata"]["resourceVersion"].is_null() { "Create" } else { "Update" };
            let key = Key::new(*cluster, format!("{}-{}", name_of(&at), &digest(object.to_string())[..10]));
            let kube =
                json!({"resource": at.resource.plural, "namespace": at.namespace, "name": at.name, "template": object});
            if kept.insert(key.clone()) && mirror.actions.get(&key).is_none() {
                let body = labelled(json!({"actionType": verb, "kube": kube}));
                chores.writes.push(Write::create::<ManagedClusterAction>(key, body, true));
            }
        }
    }
    // A Rollout that cannot be read may need its views.
    let is_over = |key: Key| !kept.contains(&key);
    mirror.views.of(FOR_UPDATE).filter(|it| is_over(it.key()) && !scene.is_partial).for_each(|it| chores.delete(it));
    mirror.actions.of(FOR_UPDATE).filter(|it| is_over(it.key())).for_each(|it| chores.delete(it));
    chores
}
