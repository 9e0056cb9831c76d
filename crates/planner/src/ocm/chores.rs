//! The writes that bring an OCM hub in step with the stored rollouts and the ledger.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::ocm::{FOR_UPDATE, Generable, Generated, ManifestWorkReplicaSet, owner_in};
use waveguide_api::resources::*;
use waveguide_api::{Key, Labels, Object};

use super::approvals::{Subscription, subscriptions};
use super::mirror::Mirror;
use super::names::Namer;
use super::placers::{Clusters, Placer};
use super::shelf::Shelf;
use super::write::Chores;
use crate::{Objects, Scene, World, cgu};

/// A rollout's grants that are in force, by cluster.
type Held<'a> = BTreeMap<&'a str, &'a Grant>;

fn held<'a>(world: &World<'a>) -> BTreeMap<&'a str, Held<'a>> {
    let mut all = BTreeMap::<_, Held>::new();
    for (target, grant) in world.ledger.grants.iter().filter(|(_, grant)| grant.state != GrantState::Revoked) {
        if let Some(holder) = world.ledger.holders.get(&grant.holder) {
            all.entry(holder.rollout.uid.as_str()).or_default().insert(target, grant);
        }
    }
    all
}

fn enforced<'a>(held: &Held<'a>, step: usize) -> Clusters<'a> {
    held.iter().filter(|(_, grant)| grant.steps.contains(&step)).map(|(name, _)| *name).collect()
}

/// For every rollout that needs any.
pub fn chores(scene: &Scene, mirror: &Mirror) -> Vec<Chores> {
    let (world, none) = (&scene.world, Held::new());
    let (held, mut all) = (held(world), Vec::new());
    let of = |uid: &str| held.get(uid).unwrap_or(&none);
    all.extend(
        world.upgrades.values().map(|cgu| of_upgrade(cgu, &cgu.status, mirror, world, of(cgu.id()), &scene.templates)),
    );
    let running = scene
        .rollouts
        .values()
        .filter(|it| it.status.started_at.is_some() && !it.phase().has_ended() && !it.is_deleting());
    let running = BTreeMap::from_iter(running.map(|rollout| (rollout.id(), rollout)));
    all.extend(running.values().map(|rollout| of_rollout(rollout, mirror, world, of(rollout.id()))));

    // What cannot be read may still be running. An upgrade can be gone without its finalizer.
    let is_gone = |owner: &&String| match owner.split_once('/') {
        _ if *owner == FOR_UPDATE => false,
        None => !scene.is_partial && !running.contains_key(owner.as_str()),
        Some((namespace, name)) => {
            mirror.has_all_upgrades && !namespace.is_empty() && !world.upgrades.contains_key(&Key::new(namespace, name))
        }
    };
    let placers = mirror.placements.owners().chain(mirror.rules.owners()).chain(mirror.bindings.owners());
    for owner in
        BTreeSet::from_iter(placers.chain(mirror.views.owners()).chain(mirror.actions.owners()).filter(is_gone))
    {
        let mut chores = Chores { owner: owner.clone(), ..Chores::default() };
        chores.remove_placers(mirror);
        chores.remove(&mirror.views, |_| true);
        chores.remove(&mirror.actions, |_| true);
        all.push(chores);
    }
    all.push(super::updates::chores(scene, mirror));
    all.retain(|chores| !chores.writes.is_empty() || chores.hindrance.is_some());
    all
}

/// Whether an upgrade that has ended with this status, or is being deleted, has nothing left to remove.
pub fn is_cleared(cgu: &ClusterGroupUpgrade, status: &CguStatus, mirror: &Mirror, world: &World) -> bool {
    let complete = status.clusters.iter().filter(|it| it.state == Some(OutcomeState::Complete));
    let own =
        complete.filter_map(|it| world.ledger.of(&it.name).map(|(grant, holder)| (it.name.as_str(), grant, holder)));
    let own = own.filter(|(_, grant, holder)| grant.state != GrantState::Revoked && holder.rollout.uid == cgu.id());
    of_upgrade(cgu, status, mirror, world, &own.map(|(name, grant, _)| (name, grant)).collect(), &Objects::new())
        .writes
        .is_empty()
}

fn of_upgrade(
    cgu: &ClusterGroupUpgrade,
    status: &CguStatus,
    mirror: &Mirror,
    world: &World,
    held: &Held,
    templates: &Objects<ManifestWorkReplicaSet>,
) -> Chores {
    let (namer, phase) = (Namer::Upgrade(cgu, status), status.phase());
    let mut chores = Chores { owner: namer.owner(), ..Chores::default() };
    let is_running = phase == Phase::InProgress && !cgu.is_deleting();
    let is_granted = |name: &str, step: &usize| held.get(name).is_some_and(|grant| grant.steps.contains(step));
    let at = status.members().filter(|_| is_running).filter_map(|(name, it)| Some((name.as_str(), it.step()?)));
    let at = BTreeMap::from_iter(at.filter(|(name, step)| is_granted(name, step)));
    let (policies, mut views) = (&status.managed_policies_for_upgrade, BTreeSet::new());

    if cgu.is_deleting() || phase.has_ended() && !status.is_closed() && cgu.spec.deletes_objects() {
        chores.remove_placers(mirror);
        chores.remove(&mirror.works, |_| true);
    } else if phase.has_ended() {
        chores.narrow_all(&mirror.placements, policies, held);
        chores.narrow_all(&mirror.rules, policies, held);
    } else if cgu.spec.rolls_out_works() && is_running {
        chores.roll_works(mirror, templates, cgu, status, &at);
    } else if cgu.spec.deletes_objects() && cgu::is_finishing(cgu, status, world) {
        chores.remove_placers(mirror);
        chores.can_wait = cgu.ns() == ZTP_NAMESPACE;
    } else {
        let usable = policies.iter().enumerate().filter(|_| is_running || status.objection().is_none());
        let wanted = usable.map(|(step, policy)| (policy.key(), enforced(held, step)));
        chores.keep_placers(mirror, namer, wanted);
        chores.remove_duplicates(mirror, &status.safe_resource_names);
        let wanted = Vec::from_iter(policies.iter().map(|it| {
            subscriptions(status.managed_policies_content.get(&it.name), world.policies.get(&it.key()).map(|it| &**it))
        }));
        views = chores.approve_all(mirror, namer, &at, &wanted);
    }
    chores.remove(&mirror.views, |view| !views.contains(&view.key()));

    // A finished cluster keeps its actions. One that may come back late must find none.
    let late = status.clusters.iter().filter(|it| it.state == Some(OutcomeState::TimedOut)).map(|it| &it.name);
    let stopped = status.members().filter(|(_, it)| it.step().is_some()).map(|(name, _)| name);
    let is_unbegun = cgu.is_deleting() && cgu.spec.is_enabled() && status.members().next().is_none();
    let first = status.remediation_plan.first().filter(|_| is_unbegun).into_iter().flatten();
    let mut actions = mirror.actions.of(&owner_in(&namer.action_labels()).unwrap_or_default()).peekable();
    if actions.peek().is_some() && !status.is_closed() {
        let is_working =
            |name: &str| is_running && held.get(name).is_some_and(|grant| grant.state == GrantState::Active);
        let unfinished =
            BTreeSet::from_iter(late.chain(stopped).chain(first).map(String::as_str).filter(|name| !is_working(name)));
        actions.filter(|action| unfinished.contains(action.ns())).for_each(|action| chores.delete(action));
    }
    chores
}

fn of_rollout(rollout: &Rollout, mirror: &Mirror, world: &World, held: &Held) -> Chores {
    let (namer, mut chores) = (Namer::Rollout(rollout), Chores { owner: rollout.id().into(), ..Chores::default() });
    let policies = Vec::from_iter(
        rollout.status.pinned.iter().map(|step| Key::from_dotted(&step.policy.name).unwrap_or_default()),
    );
    chores.keep_placers(
        mirror,
        namer,
        policies
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.name.is_empty())
            .map(|(step, policy)| (policy.clone(), enforced(held, step))),
    );
    let at = BTreeMap::from_iter(held.iter().filter_map(|(name, grant)| Some((*name, *grant.steps.last()?))));
    let wanted = |(step, policy): (usize, &Key)| {
        let policy = world.policies.get(policy).filter(|_| at.values().any(|it| *it == step));
        subscriptions(policy.and_then(|policy| cgu::subscriptions_of(policy)).as_ref(), policy.map(|it| &**it))
    };
    let views = chores.approve_all(mirror, namer, &at, &Vec::from_iter(policies.iter().enumerate().map(wanted)));
    chores.remove(&mirror.views, |view| !views.contains(&view.key()));
    chores.remove(&mirror.actions, |action| !at.contains_key(action.ns()));
    chores
}

impl Chores {
    /// Any other placer of the rollout is emptied.
    fn keep_placers<'a>(&mut self, mirror: &Mirror, namer: Namer, wanted: impl Iterator<Item = (Key, Clusters<'a>)>) {
        // Several steps may name one policy.
        let mut by_policy = BTreeMap::<Key, Clusters>::new();
        wanted.for_each(|(policy, clusters)| by_policy.entry(policy).or_default().extend(clusters));
        let used = Vec::from_iter(
            by_policy.iter().filter_map(|(policy, clusters)| self.enforce(mirror, namer, policy, clusters)),
        );
        for placement in mirror.placements.of(&self.owner).filter(|it| !used.contains(&(Placement::KIND, it.key()))) {
            self.narrow(placement, |_| false);
        }
        for rule in mirror.rules.of(&self.owner).filter(|it| !used.contains(&(PlacementRule::KIND, it.key()))) {
            self.narrow(rule, |_| false);
        }
    }

    /// Keeps in each placer only the clusters that hold a grant for its policy.
    fn narrow_all<T: Placer>(&mut self, placers: &Shelf<Generated<T>>, policies: &[NamespacedName], held: &Held) {
        for placer in placers.of(&self.owner) {
            let step = policies.iter().position(|it| it.namespace == placer.ns() && it.name == placer.form.policy);
            self.narrow(placer, |cluster| {
                held.get(cluster).zip(step).is_some_and(|(grant, step)| grant.steps.contains(&step))
            });
        }
    }

    fn remove_placers(&mut self, mirror: &Mirror) {
        self.remove(&mirror.bindings, |_| true);
        mirror.placements.of(&self.owner).for_each(|it| self.remove_placer(it));
        mirror.rules.of(&self.owner).for_each(|it| self.remove_placer(it));
    }

    fn remove_duplicates(&mut self, mirror: &Mirror, names: &Labels) {
        fn is_duplicate(object: &Generated<impl Generable>, names: &Labels) -> bool {
            names.get(&object.rname).is_some_and(|name| name != object.name())
        }
        self.remove(&mirror.bindings, |it| is_duplicate(it, names));
        self.remove(&mirror.placements, |it| is_duplicate(it, names));
        self.remove(&mirror.rules, |it| is_duplicate(it, names));
    }

    /// `at` gives each cluster's step, and `wanted` each step's Subscriptions. Gives the views that are needed.
    fn approve_all(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        at: &BTreeMap<&str, usize>,
        wanted: &[Vec<Subscription>],
    ) -> BTreeSet<Key> {
        let mut views = BTreeSet::new();
        for (cluster, step) in at {
            self.approve(mirror, namer, cluster, wanted.get(*step).map_or(&[], Vec::as_slice), &mut views);
        }
        views
    }
}
