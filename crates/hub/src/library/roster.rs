//! The tracker's decisions: who is in a swarm, and whom each peer is told of.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How many nodes draw on the hub while no node has the whole file. Two keep each other going if one fails.
const FIRST_TAKERS: usize = 2;
/// A node that has got nothing from the others for this long is sent to the hub.
const STARVED: Duration = Duration::from_secs(15);
const FORGOTTEN: Duration = Duration::from_secs(45);
const MAX_MEMBERS: usize = 20_000;
const MAX_NAMED: usize = 50;

struct Member {
    left: u64,
    heard: Instant,
    /// When `left` last changed.
    moved: Instant,
    has_hub: bool,
}

#[derive(Default)]
pub struct Roster(HashMap<SocketAddr, Member>);

#[derive(Debug, Default, PartialEq)]
pub struct Advice {
    pub peers: Vec<SocketAddr>,
    pub with_hub: bool,
    /// In seconds, until the next announcement.
    pub interval: u64,
}

impl Roster {
    pub fn leave(&mut self, peer: SocketAddr) {
        self.0.remove(&peer);
    }

    /// `left` is how many bytes the peer lacks. With `spares_hub`, it is sent to the hub only if it must be.
    pub fn announce(&mut self, peer: SocketAddr, left: u64, spares_hub: bool, now: Instant) -> Advice {
        let earlier = self.0.remove(&peer);
        self.0.retain(|_, it| now - it.heard < FORGOTTEN);
        let moved = earlier.as_ref().filter(|it| it.left == left).map_or(now, |it| it.moved);
        let is_needed =
            self.0.values().all(|it| it.left > 0) && self.0.values().filter(|it| it.has_hub).count() < FIRST_TAKERS;
        let has_hub = !spares_hub || is_needed || now - moved >= STARVED || earlier.is_some_and(|it| it.has_hub);
        let mut others = Vec::from_iter(self.0.iter().filter(|_| left > 0).map(|(address, it)| (*address, it)));
        // Each peer gets another order, so that the swarm is no chain.
        let rank = |other: &SocketAddr| std::hash::BuildHasher::hash_one(self.0.hasher(), (peer, other));
        others.sort_by_cached_key(|(address, it)| (it.left > 0 && !it.has_hub, rank(address)));
        let peers = others.into_iter().take(MAX_NAMED).map(|(address, _)| address).collect();
        if self.0.len() < MAX_MEMBERS {
            self.0.insert(peer, Member { left, heard: now, moved, has_hub });
        }
        Advice { peers, with_hub: has_hub && (left > 0 || !spares_hub), interval: if left > 0 { 3 } else { 15 } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_two_and_the_starved_draw_on_the_hub() {
        let (mut roster, start) = (Roster::default(), Instant::now());
        let mut with_hub = |port, left, seconds| {
            roster.announce(([10, 0, 0, 1], port).into(), left, true, start + Duration::from_secs(seconds)).with_hub
        };
        assert_eq!([1, 2, 3, 4].map(|port| with_hub(port, 9, 0)), [true, true, false, false]);
        assert_eq!([with_hub(3, 8, 15), with_hub(4, 9, 15)], [false, true]);
        assert_eq!([with_hub(1, 0, 40), with_hub(5, 9, 70)], [false, false], "a node has the whole file");
        assert!(with_hub(5, 8, 90), "that node has gone");
    }
}
