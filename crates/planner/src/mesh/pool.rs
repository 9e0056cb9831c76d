//! The addresses that are taken, and the search for a free prefix.

use std::collections::BTreeMap;

use ipnet::Ipv6Net;
use waveguide_nodeconfig::network::Seed;

/// From the first address of a range to its last. No two touch.
#[derive(Default)]
pub struct Pool(BTreeMap<u128, u128>);

fn ends(prefix: Ipv6Net) -> (u128, u128) {
    (prefix.network().into(), prefix.broadcast().into())
}

impl Pool {
    /// The last range that has a part of this one.
    fn met(&self, first: u128, last: u128) -> Option<(u128, u128)> {
        self.0.range(..=last).next_back().map(|(from, to)| (*from, *to)).filter(|(_, to)| *to >= first)
    }

    pub fn is_free(&self, prefix: Ipv6Net) -> bool {
        let (first, last) = ends(prefix);
        self.met(first, last).is_none()
    }

    pub fn take(&mut self, prefix: Ipv6Net) {
        let (mut first, mut last) = ends(prefix);
        while let Some((from, to)) = self.met(first.saturating_sub(1), last.saturating_add(1)) {
            self.0.remove(&from);
            (first, last) = (first.min(from), last.max(to));
        }
        self.0.insert(first, last);
    }

    /// The search starts at a place that follows from the name. So a node that is deleted does not leave its prefix to
    /// the very next one, and a hub that is built anew from Git mostly gives the same answers.
    pub fn allocate(&mut self, seed: Seed, name: &str) -> Option<Ipv6Net> {
        let at = |address: u128| Ipv6Net::new(address.into(), seed.length).ok().map(|it| it.trunc());
        let hash = u128::from_str_radix(&waveguide_api::digest(name)[..32], 16).ok()?;
        let first = ends(seed.prefix).0;
        let search = |from: u128| {
            let mut candidate = at(from)?;
            while let Some((_, taken)) = self.met(ends(candidate).0, ends(candidate).1) {
                candidate = at(ends(at(taken)?).1.checked_add(1)?).filter(|it| seed.prefix.contains(it))?;
            }
            Some(candidate)
        };
        let found = search(first | hash & u128::from(seed.prefix.hostmask())).or_else(|| search(first))?;
        self.take(found);
        Some(found)
    }
}
