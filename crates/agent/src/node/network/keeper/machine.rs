//! Brings the kernel to an intent. It removes only what it has added, and stores that before it adds it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Keeper;
use crate::node::network::intent::{FOR_MESH, Intent, PRIVATE, local_name, vlan_name};
use crate::node::network::kernel::{self, Kernel, MAIN_TABLE, Route};
use crate::node::settings::boot_id;

/// Gives the kernel's words with what was tried.
fn noted(faults: &mut Vec<String>, result: Result<()>, what: impl FnOnce() -> String) {
    faults.extend(result.err().map(|error| format!("cannot {}: {error:#}", what())));
}

impl Keeper<'_> {
    /// Says whether it has changed anything.
    pub(super) async fn set_links(&mut self, kernel: &Kernel, faults: &mut Vec<String>) -> bool {
        let (network, own) = (self.memory.network.clone(), self.site.own);
        let named = |name: &str| self.state.link(local_name(name, own)).cloned();
        let parent = network.pop.as_ref().and_then(|pop| named(&pop.interface));
        let id = network.pop.as_ref().and_then(|pop| pop.vlan);
        let vlan = parent.as_ref().zip(id).map(|(parent, id)| (vlan_name(&parent.name, id), parent.index, id));
        let mut links = Vec::from_iter(parent.clone().into_iter().chain(network.cpe.keys().filter_map(|it| named(it))));
        links.extend(vlan.as_ref().and_then(|(name, ..)| self.state.link(name).cloned()));
        links.extend(self.state.links.iter().filter(|it| it.is_loopback && network.node_prefix.is_some()).cloned());
        let mut has_changed = false;
        let is_wanted =
            |old: &(String, u32)| vlan.as_ref().is_some_and(|(name, parent, _)| (name, parent) == (&old.0, &old.1));
        if let Some((name, _)) = self.memory.vlan.take_if(|old| !is_wanted(old))
            && let Some(link) = self.state.link(&name)
        {
            noted(faults, kernel.remove_link(link.index).await, || format!("remove {name}"));
            return true;
        }
        if let Some((name, parent, id)) = vlan.filter(|(name, ..)| self.state.link(name).is_none()) {
            self.memory.vlan = Some((name.clone(), parent));
            self.save().await;
            let added = kernel.add_vlan(&name, parent, id).await;
            has_changed = added.is_ok();
            noted(faults, added, || format!("add {name} for popParams.POP_VLAN_ID"));
        }
        // Each is switched on once in a boot, so one that somebody takes down stays down.
        let boot = boot_id(&self.site.node.boot_id_file);
        if std::mem::replace(&mut self.memory.boot, boot) != self.memory.boot {
            self.memory.raised.clear();
        }
        self.memory.raised.retain(|index| links.iter().any(|it| it.index == *index));
        for link in links.iter().filter(|it| !self.memory.raised.contains(&it.index)).collect::<Vec<_>>() {
            let raised = if link.is_up { Ok(()) } else { kernel.raise(link.index).await };
            has_changed |= !link.is_up && raised.is_ok();
            self.memory.raised.extend(raised.is_ok().then_some(link.index));
            noted(faults, raised, || format!("switch {} on", link.name));
        }
        has_changed
    }

    /// It never turns forwarding off: the mesh may have come to rely on it.
    async fn forward(&mut self, intent: &Intent) -> Result<()> {
        let customers = Vec::from_iter(intent.ports.iter().flat_map(|it| &it.link).map(|it| &it.name));
        if kernel::sysctl("all", "forwarding") == "0" && (intent.uplink.is_some() || !customers.is_empty()) {
            // At 1 a router ignores advertisements, and one that has yet to come may be the node's way to the hub.
            let names = self.state.links.iter().map(|it| &*it.name).chain(["default"]);
            let mut heeding = names.filter(|it| kernel::sysctl(it, "accept_ra") == "1");
            heeding.try_for_each(|name| kernel::set_sysctl(name, "accept_ra", "2"))?;
            kernel::set_sysctl("all", "forwarding", "1")?;
        }
        for (name, earlier) in self.memory.accept_ra.extract_if(.., |name, _| !customers.contains(&name)) {
            _ = kernel::set_sysctl(&name, "accept_ra", &earlier);
        }
        for name in customers {
            let earlier = kernel::sysctl(name, "accept_ra");
            if earlier != "0" {
                self.memory.accept_ra.insert(name.clone(), earlier);
                self.save().await;
                kernel::set_sysctl(name, "accept_ra", "0")?;
            }
        }
        Ok(())
    }

    /// Says whether it has tried to change anything.
    pub(super) async fn set_addresses(&mut self, kernel: &Kernel, intent: &Intent, faults: &mut Vec<String>) -> bool {
        noted(faults, self.forward(intent).await, || "turn forwarding on".into());
        let links = self.state.links.clone();
        let name = |index: u32| links.iter().find(|it| it.index == index).map(|it| it.name.clone()).unwrap_or_default();
        let present = BTreeSet::from_iter(self.state.addresses.iter().map(|(link, it)| (name(*link), *it)));
        self.memory.addresses.retain(|it| present.contains(it));
        let is_own = |(link, it): &(u32, _)| self.memory.addresses.contains(&(name(*link), *it));
        let stale = self.state.addresses.iter().filter(|it| is_own(it) && !intent.addresses.contains_key(it));
        let stale = Vec::from_iter(stale.copied());
        let missing = Vec::from_iter(intent.addresses.iter().filter(|(it, _)| !self.state.addresses.contains(it)));
        self.memory.addresses.extend(missing.iter().map(|((link, it), _)| (name(*link), *it)));
        if !missing.is_empty() {
            self.save().await;
        }
        for (link, address) in &stale {
            // Its link may have gone down just now, and taken it along.
            _ = kernel.remove_address(*link, *address).await;
        }
        for ((link, address), is_uplinks) in &missing {
            let added = kernel.add_address(*link, *address, **is_uplinks).await;
            noted(faults, added, || format!("give {} the address {address}", name(*link)));
        }
        !stale.is_empty() || !missing.is_empty()
    }

    /// Likewise. A route's successor is there before it goes.
    pub(super) async fn set_routes(&self, kernel: &Kernel, intent: &Intent, faults: &mut Vec<String>) -> bool {
        let is_own = |it: &&Route| {
            [MAIN_TABLE, self.site.own.table].contains(&it.table) && [FOR_MESH, PRIVATE].contains(&it.protocol)
        };
        let own =
            BTreeSet::from_iter(self.state.routes.iter().filter(is_own).map(|it| Route { is_dead: false, ..*it }));
        let places = |all: &BTreeSet<Route>| BTreeSet::from_iter(all.iter().map(|it| (it.table, it.to, it.metric)));
        let (held, wanted) = (places(&own), places(&intent.routes));
        let mut missing = Vec::from_iter(intent.routes.difference(&own));
        missing.sort_by_key(|it| it.via.is_some());
        for route in missing {
            let added = kernel.add_route(route, held.contains(&(route.table, route.to, route.metric))).await;
            noted(faults, added, || format!("add the route to {}", route.to));
        }
        for route in own.iter().filter(|it| !wanted.contains(&(it.table, it.to, it.metric))) {
            _ = kernel.remove_route(route).await;
        }
        // The later rule must never stand without the earlier.
        let stale =
            self.state.rules.difference(&intent.rules).collect::<Vec<_>>().into_iter().rev().map(|it| (it, false));
        for (rule, is_wanted) in stale.chain(intent.rules.difference(&self.state.rules).map(|it| (it, true))) {
            if let Err(error) = kernel.set_rule(rule, is_wanted).await {
                faults.push(format!("cannot change the routing rule {}: {error:#}", rule.priority));
                break;
            }
        }
        own != intent.routes || self.state.rules != intent.rules
    }
}
