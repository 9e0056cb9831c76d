//! A zone is a PoP's site and the nodes that are nearest to it, by the declared links. A link inside a site is no hop.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use waveguide_api::Object;
use waveguide_nodeconfig::network::{NETWORK_PREFIX_KEY, Seed, ZONE_KEY, zone_members};

use super::{MAX_ZONE_BYTES, Member, Members, Plan};
use crate::Scene;

const SITE: &str = "site";

pub struct Graph<'a> {
    /// Each node of a Topology, with its neighbours.
    links: BTreeMap<&'a str, Vec<&'a str>>,
    gateways: BTreeSet<&'a str>,
    /// By node, the first name among those that it has a path to.
    meshes: BTreeMap<&'a str, &'a str>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(scene: &Scene<'a>, members: &Members) -> Self {
        let specs = || scene.estate.topologies.values().map(|it| &it.spec);
        let gateways = specs().flat_map(|it| &it.gateways).map(String::as_str);
        let gateways = BTreeSet::from_iter(gateways.filter(|it| members.contains_key(it)));
        let mut links = BTreeMap::from_iter(gateways.iter().map(|it| (*it, Vec::new())));
        for link in specs().flat_map(|it| &it.links) {
            links.entry(&link.a).or_default().push(link.b.as_str());
            links.entry(&link.b).or_default().push(link.a.as_str());
        }
        let mut meshes = BTreeMap::new();
        for first in links.keys() {
            let mut open = vec![*first];
            while let Some(name) = open.pop() {
                meshes.entry(name).or_insert_with(|| {
                    open.extend(&links[name]);
                    *first
                });
            }
        }
        Self { links, gateways, meshes }
    }

    /// `None` for a node in no Topology.
    pub fn mesh_of(&self, name: &str) -> Option<&'a str> {
        self.meshes.get(name).copied()
    }

    pub fn may_reach(&self, a: &str, b: &str) -> bool {
        self.mesh_of(a).zip(self.mesh_of(b)).is_none_or(|(a, b)| a == b)
    }
}

/// A node without the label is a site of its own.
fn site<'a>(name: &'a str, members: &Members<'a>) -> (bool, &'a str) {
    let label = members.get(name).and_then(|it| it.node.label_map().get(SITE));
    label.map_or((false, name), |site| (true, site))
}

/// By node, the site of its zone. Of two that are equally near, it stays with the one that it `had`.
fn nearest<'a>(
    pops: &[&'a str],
    members: &Members<'a>,
    graph: &Graph<'a>,
    had: impl Fn(&str, (bool, &str)) -> bool,
) -> BTreeMap<&'a str, (bool, &'a str)> {
    let mut open = BinaryHeap::from_iter(pops.iter().map(|pop| Reverse((0, false, site(pop, members), *pop))));
    let mut found = BTreeMap::new();
    while let Some(Reverse((hops, _, zone, name))) = open.pop() {
        found.entry(name).or_insert_with(|| {
            for next in &graph.links[name] {
                let hops = hops + u32::from(site(name, members) != site(next, members));
                open.push(Reverse((hops, !had(next, zone), zone, *next)));
            }
            zone
        });
    }
    found
}

/// Whether a node runs, and has prefixes for PoPs to announce that are only declared.
fn is_unannounced(node: &Member, pops: &[&str], members: &Members) -> bool {
    let is_absent = |pop: &&str| members[pop].report.is_none() && !members[pop].is_foreign;
    let would_announce = |pop: &&str| members[pop].network.bgp().is_some_and(|it| it.announces_cpe);
    let has_prefixes = node.network.cpe.values().any(|it| it.prefix.is_some() || it.relay.is_some());
    node.report.is_some() && has_prefixes && pops.iter().all(is_absent) && pops.iter().any(would_announce)
}

pub(super) fn divide<'a>(
    plan: &mut Plan,
    members: &Members<'a>,
    graph: &Graph<'a>,
    seeds: &BTreeMap<&str, Seed>,
    has_zones: bool,
) {
    let mut pops = Vec::from_iter(members.iter().filter(|(_, it)| it.is_pop()).map(|(name, _)| *name));
    // Until any node of a mesh has a PoP's config, its gateways stand in.
    let served = BTreeSet::from_iter(pops.iter().map(|it| graph.mesh_of(it)));
    pops.extend(graph.gateways.iter().filter(|it| seeds.contains_key(*it) && !served.contains(&graph.mesh_of(it))));
    let all = BTreeSet::from_iter(pops.iter().copied());
    pops.retain(|it| has_zones && graph.mesh_of(it).is_some());

    let written = |pop: &&'a str| (*pop, zone_members(members[pop].written(ZONE_KEY).unwrap_or_default()));
    let written = BTreeMap::from_iter(pops.iter().map(written));
    let mut sites = BTreeMap::<_, Vec<&str>>::new();
    pops.iter().for_each(|pop| sites.entry(site(pop, members)).or_default().push(pop));
    let has = |pop: &str, member: &Member| member.is_listed_in(&written[pop]);
    let had = |name: &str, zone: (bool, &str)| {
        members.get(name).is_some_and(|it| sites.get(&zone).is_some_and(|all| all.iter().any(|pop| has(pop, it))))
    };
    let nearest = nearest(&pops, members, graph, had);
    let ready = BTreeSet::from_iter(pops.iter().filter(|it| members[*it].is_ready()).copied());
    let zoneless = BTreeSet::from_iter(pops.iter().filter(|it| members[*it].goes_by("")).copied());
    let announcing = Vec::from_iter(pops.iter().filter(|it| members[*it].listens()));

    let mut zones = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, member) in members {
        let mut own = match nearest.get(name) {
            Some(zone) => sites[zone].clone(),
            // Nothing says where it is, so whichever PoP has a route to it may announce it.
            None if member.report.is_some() || !member.network.cpe.is_empty() => pops.clone(),
            None => Vec::new(),
        };
        plan.zones.extend((!own.is_empty()).then(|| ((*name).into(), own.iter().map(|it| (*it).into()).collect())));
        // A PoP that is declared may be weeks from its installation, and its customers have one now.
        let has_told =
            |pop: &str| pop == *name || member.report.is_some_and(|it| it.told_pops.iter().any(|it| it == pop));
        let is_taken_over = own.iter().any(|pop| ready.contains(pop) && has(pop, member) && has_told(pop));
        let announces = |pop: &str| {
            has(pop, member)
                || written[pop].is_empty() && graph.mesh_of(pop) == graph.mesh_of(name)
                || zoneless.contains(pop) && has_told(pop)
        };
        let is_left = |pop: &&&str| member.report.is_some() && !is_taken_over && !own.contains(pop) && announces(pop);
        let left = Vec::from_iter(announcing.iter().copied().filter(is_left).copied());
        if !left.is_empty() {
            let (old, new) = (left.join(", "), own.join(" or "));
            plan.notes
                .entry((*name).into())
                .or_insert(format!("it stays in the zone of {old} until {new} can announce it"));
            plan.awaited.extend(own.iter().chain([name]).map(|it| (*it).to_owned()));
        } else if is_unannounced(member, &own, members) {
            let lack = format!("no PoP announces its CPE prefixes until {} has joined", own.join(" or "));
            plan.lacks.entry((*name).into()).or_insert(lack);
        }
        own.extend(left);
        own.into_iter().for_each(|pop| _ = zones.entry(pop).or_default().insert(&member.id));
    }
    for (name, member) in members {
        let lacks_seed = all.contains(name) && member.network.seed.is_none();
        match seeds.get(name) {
            None if lacks_seed => {}
            seed => plan.write(member, NETWORK_PREFIX_KEY, seed.filter(|_| lacks_seed).map(|it| it.prefix.to_string())),
        }
        match zones.remove(name).map(|zone| Vec::from_iter(zone).join(",")) {
            Some(zone) if zone.len() > MAX_ZONE_BYTES => {
                plan.lacks.insert((*name).into(), "its zone is too large for a layer, and is not updated".into());
            }
            // An imported list may be the same in another order.
            Some(zone) if zone_members(&zone) == written[name] => {}
            // Terragraph's own software would act on it, and its network may be meant to have no zones.
            Some(_) if member.is_foreign && written[name].is_empty() => {}
            // It says whom others must take over.
            None if member.listens() && !member.is_pop() => {}
            zone => plan.write(member, ZONE_KEY, zone),
        }
    }
}

/// A node that is to be no PoP any more stays one until others can announce its customers, unless it is the last.
pub(super) fn hold_retiring(plan: &mut Plan, members: &Members, graph: &Graph) {
    for (name, retiring) in members.iter().filter(|(_, it)| it.listens() && !it.is_pop()) {
        let others = Vec::from_iter(members.iter().filter(|(other, it)| it.is_pop() && graph.may_reach(name, other)));
        let is_ready = |other: &str, it: &Member| {
            it.is_ready() && !it.is_on_trial && !plan.writes.get(other).is_some_and(|it| it.contains_key(ZONE_KEY))
        };
        let ready = others.iter().filter(|(other, it)| is_ready(other, it));
        let (ready, own) =
            (Vec::from_iter(ready.map(|(_, it)| zone_members(&it.network.zone))), zone_members(&retiring.network.zone));
        let is_in = |zone: &BTreeSet<&str>, it: &Member| zone.is_empty() || it.is_listed_in(zone);
        let mut served =
            members.iter().filter(|(node, it)| it.report.is_some() && graph.may_reach(name, node) && is_in(&own, it));
        if let Some((node, _)) = served.find(|(_, it)| !others.is_empty() && !ready.iter().any(|zone| is_in(zone, it)))
        {
            plan.holds.insert((*name).into(), format!("it stays a PoP until another can announce {node}"));
            plan.awaited.extend(others.iter().map(|(other, _)| (**other).to_owned()));
        }
    }
}
