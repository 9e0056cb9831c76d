//! Whom each node talks to: the hubs, and the PoPs that it tells of its prefixes.

use std::collections::BTreeSet;

use waveguide_api::resources::{NetworkOrders, PopContact};
use waveguide_nodeconfig::network::zone_members;

use super::zones::Graph;
use super::{Member, Members, Plan};
use crate::Scene;

const MAX_HUBS: usize = 8;
const MAX_POPS_TOLD: usize = 64;

struct Listener<'a> {
    contact: PopContact,
    /// Empty if it takes all nodes.
    zone: BTreeSet<&'a str>,
    /// Whether it goes by that zone, and will not go back to another.
    is_settled: bool,
}

impl<'a> Listener<'a> {
    fn of(name: &str, pop: &Member<'a>) -> Option<Self> {
        let addresses = Some(&pop.pop_report()?.listens).filter(|all| !all.is_empty())?;
        let addresses = addresses.iter().filter(|it| it.parse::<std::net::SocketAddr>().is_ok()).take(2);
        // One that still awaits its zone would announce any node that told it. One that is not managed gets none.
        let zone = if !pop.is_managed && pop.goes_by("") { "" } else { &pop.network.zone };
        Some(Self {
            contact: PopContact { name: name.into(), addresses: addresses.cloned().collect() },
            zone: zone_members(zone),
            is_settled: pop.goes_by(zone) && !pop.is_on_trial,
        })
    }
}

pub(super) fn introduce(plan: &mut Plan, members: &Members, graph: &Graph, scene: &Scene) {
    let all = |rank: usize| members.values().filter_map(move |it| it.network.hubs.get(rank));
    let mut seen = BTreeSet::new();
    plan.contacts.hubs = all(0).chain(all(1)).filter(|it| seen.insert(*it)).take(MAX_HUBS).cloned().collect();
    let listeners = Vec::from_iter(members.iter().filter_map(|(name, it)| Listener::of(name, it)));
    for (name, member) in members.iter().filter(|(_, it)| it.report.is_some()) {
        let given = scene.contacts_of(name).1.map_or(&[][..], |it| &it.pops);
        let (mut own, mut open, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for Listener { contact, zone, is_settled } in listeners.iter().filter(|it| it.contact.name != *name) {
            let is_unreached = || member.report.is_some_and(|it| it.unreached_pops.contains(&contact.name));
            let may_announce = || !is_settled || zone.is_empty() && !is_unreached();
            if member.is_listed_in(zone) {
                own.push(contact);
            } else if zone.is_empty() && graph.may_reach(&contact.name, name) {
                open.push(contact);
            } else if given.iter().any(|it| it.name == contact.name) && may_announce() {
                // It goes on announcing the node's last word, which must stay true.
                kept.push(contact);
            }
        }
        if own.len() + open.len() > MAX_POPS_TOLD {
            let note =
                format!("it tells only {MAX_POPS_TOLD} of its PoPs of its prefixes; declare a Topology, with zones");
            plan.lacks.entry((*name).into()).or_insert(note);
        }
        plan.awaited.extend(kept.iter().map(|it| it.name.clone()));
        let pops = own.into_iter().chain(open).chain(kept).take(MAX_POPS_TOLD).cloned().collect();
        plan.contacts.nodes.insert((*name).into(), NetworkOrders { id: member.id.clone(), pops });
    }
}
