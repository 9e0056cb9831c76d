//! What clients hold, and until when. Times are seconds since the boot, as a node's clock may jump.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};
use waveguide_nodeconfig::network::MAX_CPE_INTERFACES;

use crate::state::Kept;

/// A clock that is before this, 2025, has not been set.
const PLAUSIBLE: i64 = 1_735_689_600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub interface: String,
    pub via: Ipv6Addr,
    /// The client's DUID, in hex.
    pub client: String,
    /// `None` is for ever.
    pub until: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub boot: String,
    pub uptime: u64,
    pub clock: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leases {
    /// When they were stored.
    pub at: Moment,
    pub all: BTreeMap<Ipv6Net, Lease>,
}

impl Kept for Leases {
    const FILE: &str = "leases.json";
}

impl Leases {
    /// Takes them into this boot. If the clock cannot tell how long the node was off, they last that much longer.
    pub fn resume(&mut self, now: Moment) {
        if self.at.boot != now.boot {
            let passed =
                if self.at.clock > PLAUSIBLE { now.clock.saturating_sub(self.at.clock).max(0) as u64 } else { 0 };
            for until in self.all.values_mut().flat_map(|it| &mut it.until) {
                *until = now.uptime.saturating_add(until.saturating_sub(self.at.uptime).saturating_sub(passed));
            }
        }
        self.expire(now.uptime);
        self.at = now;
    }

    /// Says whether any has ended.
    pub fn expire(&mut self, now: u64) -> bool {
        let before = self.all.len();
        self.all.retain(|_, it| it.until.is_none_or(|until| until > now));
        self.all.len() < before
    }

    /// Only its holder gives one up. Says whether it did.
    pub fn release(&mut self, prefix: Ipv6Net, interface: &str, client: &str) -> bool {
        let is_own = self.all.get(&prefix).is_some_and(|it| it.interface == interface && it.client == client);
        is_own && self.all.remove(&prefix).is_some()
    }

    /// Whether the interface may have these too. Those of interfaces that are no longer `relayed` give way.
    pub fn make_room(&mut self, interface: &str, new: &[Ipv6Net], limit: usize, relayed: &[&str]) -> bool {
        if self.all.len() + new.len() > limit * MAX_CPE_INTERFACES {
            self.all.retain(|_, it| relayed.contains(&&*it.interface));
        }
        let added = new.iter().filter(|it| self.all.get(it).is_none_or(|old| old.interface != interface)).count();
        added == 0 || self.all.values().filter(|it| it.interface == interface).count() + added <= limit
    }
}
