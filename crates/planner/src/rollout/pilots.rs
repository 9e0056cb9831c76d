//! Which nodes to try an image on first.

use std::collections::BTreeSet;

use waveguide_api::Time;

use crate::limits::{Ask, Limits, Waiver};
use crate::{Presence, Survey, World};

/// Only a node with a target behind it shows that an image still forwards.
pub struct Pilots {
    /// Behind the relay, and with nothing behind it. If the image does not boot, only this node is lost.
    pub leaf: Option<String>,
    pub relay: String,
}

/// The smallest branch of these nodes that the limits admit. A gateway is never its relay.
pub fn pilots(nodes: &BTreeSet<&str>, world: &World, survey: &Survey, now: Time) -> Option<Pilots> {
    let (terrain, mut limits) = (&survey.terrain, Limits::new(survey, world, [], now));
    limits.is_timeless = true;
    let is_live = |id: &usize| survey.sites[*id].presence == Presence::Live;
    let mut able = BTreeSet::from_iter(nodes.iter().filter_map(|name| terrain.id(name)).filter(is_live));
    able.retain(|&id| {
        let ask = Ask { id, seconds: 0, waiver: Waiver::None, is_first_contact: false };
        !terrain.is_gateway(id) && limits.check(ask).is_ok()
    });
    let branches = able.iter().map(|id| limits.affected(*id)).filter(|branch| branch[1..].iter().any(is_live));
    let branch = branches.min_by_key(Vec::len)?;
    let leaf = branch[1..].iter().find(|id| able.contains(id) && limits.affected(**id).len() == 1);
    Some(Pilots { leaf: leaf.map(|id| terrain.name(*id).into()), relay: terrain.name(branch[0]).into() })
}
