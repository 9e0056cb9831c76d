//! The writes that carry out a leg. They follow from the objects alone, so none is ever made twice.

use serde_json::{Value, json};
use waveguide_api::release::{Minor, Version};
use waveguide_api::resources::{PAUSED_AT, UpdateOrder};

use super::checks::objection;
use super::platform::{platform, pool};
use super::{Sight, admin_acks, cluster_version, pools};
use crate::{Read, meta};

/// The next ones, as whole objects. One without a resource version is to be created.
///
/// Acknowledgements come first, pools are paused only once nothing objects, and the hop is asked for last.
pub fn writes(order: &UpdateOrder, sight: &Sight) -> Vec<(Read, Value)> {
    let Some(platform) = platform(sight) else { return Vec::new() };
    let Some(to) = &order.leg.to else {
        let own = sight.pools.iter().filter(|it| !pool(it).paused_at.is_empty());
        return own.map(|it| with_pause(it, None)).collect();
    };
    let [hop, now] = [&to.version, &platform.version].map(|text| text.parse::<Version>().ok());
    let is_asked = platform.desired == to.version && sight.version["spec"]["desiredUpdate"]["image"] == *to.image;
    let Some(hop) = hop.filter(|hop| now.is_some_and(|now| now < *hop) && !is_asked && platform.running.is_empty())
    else {
        return Vec::new();
    };
    let is_minor = Some(Minor::of(&hop)) > Minor::parse(&platform.version);
    let gates = Vec::from_iter(platform.gates.iter().filter(|gate| is_minor && order.acknowledge.contains(gate)));
    if !gates.is_empty() {
        let (at, mut acks) = (admin_acks(), sight.acks.clone());
        if acks.is_null() {
            acks = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": at.name, "namespace": at.namespace}});
        }
        gates.into_iter().for_each(|gate| acks["data"][gate] = "true".into());
        return vec![(at, acks)];
    } else if objection(&platform, &hop).is_some() {
        return Vec::new();
    }
    // A mark on a pool that somebody has unpaused would claim their next pause.
    let is_due = |it: &&Value| {
        let pool = pool(it);
        !pool.is_paused && (order.leg.pause && !pool.is_required && pool.machines > 0 || !pool.paused_at.is_empty())
    };
    let mark = order.leg.pause.then_some(platform.version.as_str());
    let pauses = Vec::from_iter(sight.pools.iter().filter(is_due).map(|it| with_pause(it, mark)));
    if !pauses.is_empty() {
        return pauses;
    }
    let mut object = sight.version.clone();
    // Replaced whole, so that no `force` is left over from an earlier update.
    object["spec"]["desiredUpdate"] = json!({"version": to.version, "image": to.image});
    for (field, value) in [("channel", &order.channel), ("upstream", &order.upstream)] {
        if !value.is_empty() {
            object["spec"][field] = value.as_str().into();
        }
    }
    vec![(cluster_version(), object)]
}

/// The mark and the pause are one write, so the pool itself is the record of who paused it.
fn with_pause(pool: &Value, mark: Option<&str>) -> (Read, Value) {
    let mut object = pool.clone();
    object["spec"]["paused"] = mark.is_some().into();
    match mark {
        Some(version) => object["metadata"]["annotations"][PAUSED_AT] = version.into(),
        None => _ = object["metadata"]["annotations"].as_object_mut().map(|all| all.remove(PAUSED_AT)),
    }
    (Read::new(&pools().resource, "", meta(pool, "name")), object)
}
