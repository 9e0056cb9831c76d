//! The view of an OCM hub, through the same mirror that `hub --ocm` decides from.

use std::sync::Arc;

use anyhow::Result;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::ocm::{ROOT_POLICY, ReplicatedPolicy};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_hub::rest;
use waveguide_planner::ocm::{Mirror, take_over};
use waveguide_planner::{Estate, Scene};

use super::{FEW, View, load, newer};
use crate::Hub;

/// Copies are many and large. They are read only for `targets`, and for a few clusters that await a first contact.
pub async fn view(hub: &Hub, estate: Estate, targets: &[String]) -> Result<View> {
    let (clusters, policies, upgrades, placements, rules, assignments, ledgers) = tokio::try_join!(
        load::<ManagedCluster>(hub, None),
        load::<Policy>(hub, None),
        load::<ClusterGroupUpgrade>(hub, None),
        load(hub, None),
        newer(hub),
        newer(hub),
        newer::<Ledger>(hub),
    )?;
    let (mut mirror, now) = (Mirror::default(), Time::now());
    mirror.has_ledger =
        hub.require(Kind::of::<Ledger>()).await.is_ok() && hub.require(Kind::of::<Assignment>()).await.is_ok();
    policies.iter().for_each(|(key, policy)| mirror.set_root(key, Some(policy.clone()), now));
    placements.into_iter().for_each(|(key, placement)| mirror.set_placement(&key, Some(placement)));
    rules.into_iter().for_each(|(key, rule)| mirror.set_rule(&key, Some(rule)));

    let is_unmet = |it: &&Arc<ManagedCluster>| {
        it.available() == Some(true)
            && !it.label_map().contains_key(ZTP_DONE)
            && !upgrades.contains_key(&Key::new(ZTP_NAMESPACE, it.name()))
    };
    let known = targets.iter().filter(|name| targets.len() <= FEW && clusters.contains_key(&Key::global(*name)));
    for name in known.map(String::as_str).chain(clusters.values().filter(is_unmet).map(|it| it.name()).take(FEW)) {
        let path = format!("{}?labelSelector={ROOT_POLICY}", ReplicatedPolicy::path(name, ""));
        let copies = rest::list::<ReplicatedPolicy>(&hub.client, &path).await?.items;
        copies.into_iter().for_each(|copy| mirror.set_copy(&copy.key(), Some(Arc::new(copy))));
    }
    let path = format!("{}?labelSelector={}", ocm::ManifestWork::path("", ""), ocm::OWNER);
    if upgrades.values().any(|it| it.spec.rolls_out_works() && it.status.phase() == Phase::InProgress) {
        let works = rest::list::<ocm::ManifestWork>(&hub.client, &path).await?.items;
        works.into_iter().for_each(|work| mirror.set_work(&work.key(), Some(Arc::new(work))));
    }
    if estate.rollouts.values().any(|it| it.update().is_some()) {
        let path = format!("{}?labelSelector={}", ocm::ManagedClusterView::path("", ""), ocm::FOR_UPDATE);
        let views = rest::unless(404, rest::list::<ocm::ManagedClusterView>(&hub.client, &path).await)?;
        views.into_iter().flat_map(|it| it.items).for_each(|view| mirror.set_view(&view.key(), Some(Arc::new(view))));
    }

    let (mut estate, stored) =
        (Estate { assignments, ..estate }, ledgers.get(&Key::global(SINGLETON)).cloned().unwrap_or_default());
    let ledger = take_over(
        &Scene { world: mirror.world(&clusters, &policies, &upgrades, &stored.spec), estate: &estate },
        &mirror,
    );
    mirror.recall(&upgrades, &estate.rollouts, &estate.assignments);
    mirror.touch(clusters.keys().map(|key| key.name.clone()));
    mirror.refresh(&clusters, &ledger);
    let world = mirror.world(&clusters, &policies, &upgrades, &ledger);
    let (reports, bound, placed) = (world.reports.clone(), world.bound.clone(), world.placed.clone());
    estate.ocm = Some(mirror);
    Ok(View { clusters, reports, policies, upgrades, ledger, estate, bound, placed })
}
