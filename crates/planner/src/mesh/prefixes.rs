//! Which prefix each node has. It keeps the one that it uses for as long as that is a part of its network's.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv6Net;
use waveguide_api::Object;
use waveguide_api::resources::NODE_PREFIX;
use waveguide_nodeconfig::network::{FORMER_PREFIXES_KEY, NODE_PREFIX_KEY, Network, Seed};

use super::pool::Pool;
use super::zones::Graph;
use super::{Member, Members, Plan};

/// Terragraph floods `e2e-network-prefix` through a mesh. So a node takes its own, or else its mesh's, or else the one
/// that the fleet agrees on. That last is not for a mesh that is numbered otherwise, and has only lost its value.
pub(super) fn seeds<'a>(members: &Members<'a>, graph: &Graph) -> BTreeMap<&'a str, Seed> {
    let mut stated = BTreeMap::<_, Vec<Seed>>::new();
    for (name, seed) in members.iter().filter_map(|(name, it)| Some((name, it.network.seed?))) {
        let own = stated.entry(graph.mesh_of(name)).or_default();
        own.extend((!own.contains(&seed)).then_some(seed));
    }
    let distinct = BTreeSet::from_iter(stated.values().flatten());
    let agreed = distinct.first().filter(|_| distinct.len() == 1).map(|it| **it);
    let is_outside =
        |it: &Member| it.network.node_prefix.zip(agreed).is_some_and(|(own, it)| !it.prefix.contains(&own));
    let apart =
        BTreeSet::from_iter(members.iter().filter(|(_, it)| is_outside(it)).map(|(name, _)| graph.mesh_of(name)));
    let seed_of = |(name, member): (&&'a str, &Member)| {
        let mesh = graph.mesh_of(name);
        let near = stated.get(&mesh).map_or(&[][..], Vec::as_slice);
        let current = near.iter().find(|seed| member.network.node_prefix.is_some_and(|it| seed.prefix.contains(&it)));
        // The nodes in no Topology are no mesh, and follow the fleet.
        let fallback = agreed.filter(|_| mesh.is_none() || !apart.contains(&mesh));
        Some((*name, member.network.seed.or(current.or(near.first()).copied()).or(fallback)?))
    };
    members.iter().filter_map(seed_of).collect()
}

/// What a node may have come with, and is not given anew.
fn reservations<'a>(network: &'a Network, seeds: &'a BTreeSet<Seed>) -> impl Iterator<Item = Ipv6Net> + 'a {
    // The runbook's PoP has the whole network's prefix as its range for customers.
    let is_part = |range: &Ipv6Net| seeds.iter().all(|seed| !range.contains(&seed.prefix));
    let ranges = network.bgp().into_iter().flat_map(|it| it.delegated.iter().chain(&it.cpe_range)).copied();
    let relays = network.cpe.values().filter_map(|it| Some(it.relay.as_ref()?.server));
    ranges.filter(is_part).chain(network.servers.iter().copied().chain(relays).map(Ipv6Net::from))
}

/// Of a URL, if it is an IPv6 address.
fn host(url: &str) -> Option<Ipv6Net> {
    Some(url.split_once('[')?.1.split_once(']')?.0.parse::<std::net::Ipv6Addr>().ok()?.into())
}

/// The manual CPE prefixes with their nodes, and the uplinks' subnets with none.
struct Subnets<'a>(BTreeMap<Ipv6Net, &'a str>, BTreeSet<u8>);

impl<'a> Subnets<'a> {
    fn of(members: &Members<'a>) -> Self {
        let cpe =
            members.iter().flat_map(|(name, it)| it.network.cpe.values().filter_map(|cpe| Some((cpe.prefix?, *name))));
        let uplinks = members.values().filter_map(|it| Some((it.network.pop.as_ref()?.address.trunc(), "")));
        let all = BTreeMap::from_iter(cpe.chain(uplinks));
        let lengths = all.keys().map(Ipv6Net::prefix_len).collect();
        Self(all, lengths)
    }

    fn admit(&self, prefix: Ipv6Net, node: &str) -> bool {
        let around = self.1.range(..prefix.prefix_len()).flat_map(|it| Ipv6Net::new(prefix.addr(), *it));
        let inside = self.0.range(prefix..=prefix.broadcast().into()).map(|(_, owner)| owner);
        around.filter_map(|it| self.0.get(&it.trunc())).chain(inside).all(|owner| *owner == node)
    }
}

impl Member<'_> {
    fn written_prefix(&self) -> Option<Ipv6Net> {
        self.written(NODE_PREFIX_KEY)?.parse().ok()
    }

    fn prefix_in_use(&self) -> Option<Ipv6Net> {
        Some(self.report?.node_prefix.parse::<Ipv6Net>().ok()?.trunc())
    }

    /// The written one, if the node uses it or a person has put it there. Otherwise it is only the hub's proposal.
    fn settled_prefix(&self) -> Option<Ipv6Net> {
        let is_edited = self.automatic.is_some_and(|it| it.edited_generation() == it.metadata.generation);
        self.written_prefix().filter(|it| is_edited || self.prefix_in_use() == Some(*it))
    }

    fn announces(&self, prefix: Ipv6Net) -> bool {
        let all = self.pop_report().into_iter().flat_map(|it| it.announced.iter().chain([&it.network_prefix]));
        !self.is_on_trial && all.flat_map(|it| it.parse::<Ipv6Net>()).any(|it| it.contains(&prefix))
    }

    fn imported_prefix(&self) -> Option<Ipv6Net> {
        Some(self.node.annotation(NODE_PREFIX)?.parse::<Ipv6Net>().ok()?.trunc())
    }
}

pub(super) fn allocate<'a>(
    plan: &mut Plan,
    members: &Members<'a>,
    graph: &Graph,
    seeds: &BTreeMap<&str, Seed>,
    hubs: &[String],
) {
    let (mut held, mut open, subnets) = (Pool::default(), Vec::new(), Subnets::of(members));
    for (name, member) in members {
        let is_pinned = member.network.node_prefix != member.written_prefix() || member.is_set_by_git(NODE_PREFIX_KEY);
        match seeds.get(name).filter(|_| !is_pinned) {
            Some(seed) => open.push((*name, member, *seed)),
            None => member.network.node_prefix.into_iter().for_each(|it| held.take(it)),
        }
    }
    // Of two with the same prefix, the one that uses it keeps it.
    open.sort_by_cached_key(|(_, it, _)| it.prefix_in_use() != it.written_prefix());
    let wishes = [Member::settled_prefix, Member::prefix_in_use, Member::imported_prefix, Member::written_prefix];
    for wish in wishes {
        open.retain(|(name, member, seed)| {
            let fits = |it: &Ipv6Net| seed.prefix.contains(it) && it.prefix_len() == seed.length && held.is_free(*it);
            let is_clear = |it: &Ipv6Net| member.written_prefix() == Some(*it) || subnets.admit(*it, name);
            let Some(own) = wish(member).filter(fits).filter(is_clear) else { return true };
            held.take(own);
            if member.written_prefix() != Some(own) {
                plan.write(member, NODE_PREFIX_KEY, Some(own.to_string()));
            }
            false
        });
    }
    if open.is_empty() {
        return;
    }
    let distinct = BTreeSet::from_iter(seeds.values().copied());
    // A node that moves to another prefix has the old one until its rollout.
    let taken = members.values().flat_map(|it| reservations(it.network, &distinct).chain(it.prefix_in_use()));
    taken.chain(subnets.0.into_keys()).chain(hubs.iter().filter_map(|it| host(it))).for_each(|it| held.take(it));
    let pops = Vec::from_iter(members.iter().filter(|(_, it)| it.has_bgp()));
    for (name, member, seed) in open {
        // A node that runs would give its customers addresses that nobody announces.
        let near = Vec::from_iter(pops.iter().filter(|(pop, _)| member.report.is_some() && graph.may_reach(pop, name)));
        if !near.is_empty() && !member.is_pop() && !near.iter().any(|(_, pop)| pop.announces(seed.prefix)) {
            plan.notes.insert(name.into(), "it gets its prefix once a PoP has the new e2e-network-prefix".into());
            plan.awaited.extend(near.iter().map(|(pop, _)| (**pop).to_owned()));
            continue;
        }
        match held.allocate(seed, name) {
            Some(own) => plan.write(member, NODE_PREFIX_KEY, Some(own.to_string())),
            None => {
                let note = format!("no /{} is left in e2e-network-prefix; make that wider", seed.length);
                plan.lacks.insert(name.into(), note);
            }
        }
    }
}

/// A PoP goes on announcing the network's prefix of before until the last node has left it.
pub(super) fn keep_former(plan: &mut Plan, members: &Members, seeds: &BTreeMap<&str, Seed>) {
    let on_trial = Vec::from_iter(members.iter().filter(|(_, it)| it.is_on_trial).map(|(name, _)| (*name).to_owned()));
    for (name, pop) in members.iter().filter(|(_, it)| it.has_bgp() || !it.network.former_prefixes.is_empty()) {
        let (Some(seed), written) = (seeds.get(name).map(|it| it.prefix), &pop.network.former_prefixes) else {
            continue;
        };
        let reported = pop.pop_report().and_then(|it| it.network_prefix.parse::<Ipv6Net>().ok()).map(|it| it.trunc());
        let mut former = BTreeSet::from_iter(written.iter().copied().chain(reported).filter(|it| !seed.contains(it)));
        former.retain(|old| {
            let is_used =
                members.values().filter_map(Member::prefix_in_use).any(|it| old.contains(&it) && !seed.contains(&it));
            is_used || written.contains(old) && !on_trial.is_empty()
        });
        if !former.is_empty() {
            plan.awaited.extend(on_trial.iter().cloned());
        }
        let list = Vec::from_iter(former.iter().map(ToString::to_string)).join(",");
        plan.write(pop, FORMER_PREFIXES_KEY, Some(list).filter(|it| !it.is_empty()));
    }
}
