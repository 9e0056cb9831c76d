//! The tracker's decisions: who is in a swarm, and whom each peer is told of.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// A node that gets pieces is told of only so many others. Told of all, early nodes would use up each other's
/// connections, and later ones would form islands that no piece reaches.
const FEW_NAMED: usize = 3;
/// One that has got nothing for this long is told of more.
const STALLED: Duration = Duration::from_secs(6);
/// A node that has got nothing from the others for this long is sent to the hub.
const STARVED: Duration = Duration::from_secs(15);
/// Nodes starve in groups, and one that draws on the hub feeds the rest. The next is sent only after this long.
const TURN: Duration = Duration::from_secs(6);
const FORGOTTEN: Duration = Duration::from_secs(45);
const MAX_MEMBERS: usize = 20_000;
const MAX_NAMED: usize = 50;

struct Member {
    left: u64,
    joined: Instant,
    heard: Instant,
    /// When `left` last changed.
    moved: Instant,
    /// When it was first sent to the hub.
    sent: Option<Instant>,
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
        let joined = earlier.as_ref().map_or(now, |it| it.joined);
        let is_needed = self.0.values().all(|it| it.left > 0 && it.sent.is_none());
        let is_its_turn = || self.0.values().filter_map(|it| it.sent).all(|sent| now - sent >= TURN);
        let is_starved = left > 0 && now - moved >= STARVED && is_its_turn();
        let sent = earlier.and_then(|it| it.sent).or((!spares_hub || is_needed || is_starved).then_some(now));
        let mut others = Vec::from_iter(self.0.iter().filter(|_| left > 0).map(|(address, it)| (*address, it)));
        // Each peer gets another order, so that the swarm is no chain.
        let rank = |other: &SocketAddr| std::hash::BuildHasher::hash_one(self.0.hasher(), (peer, other));
        let is_stalled = now - moved >= STALLED;
        others.retain(|(_, it)| is_stalled || it.joined <= joined);
        // The node that came just before has a connection to spare, and links this one to all earlier ones.
        let before = others.iter().filter(|(_, it)| it.joined <= joined).max_by_key(|(_, it)| it.joined).map(|it| it.0);
        others.sort_by_cached_key(|(address, it)| (Some(*address) != before, it.left > 0, rank(address)));
        let named = others.into_iter().take(if is_stalled { MAX_NAMED } else { FEW_NAMED });
        let peers = named.map(|(address, _)| address).collect();
        if self.0.len() < MAX_MEMBERS {
            self.0.insert(peer, Member { left, joined, heard: now, moved, sent });
        }
        Advice { peers, with_hub: sent.is_some() && (left > 0 || !spares_hub), interval: if left > 0 { 3 } else { 15 } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Announces a port, the bytes it lacks and the second, and says whether that peer is sent to the hub.
    fn private_swarm() -> impl FnMut(u16, u64, u64) -> bool {
        let (mut roster, start) = (Roster::default(), Instant::now());
        move |port, left, seconds| {
            roster.announce(([10, 0, 0, 1], port).into(), left, true, start + Duration::from_secs(seconds)).with_hub
        }
    }

    #[test]
    fn only_the_first_and_the_starved_draw_on_the_hub() {
        let mut with_hub = private_swarm();
        assert_eq!([1, 2, 3, 4].map(|port| with_hub(port, 9, 0)), [true, false, false, false]);
        assert_eq!([with_hub(3, 8, 15), with_hub(4, 9, 15)], [false, true]);
        assert_eq!([with_hub(1, 0, 40), with_hub(5, 9, 70)], [false, false], "a node has the whole file");
        assert!(with_hub(5, 8, 90), "that node has gone");
    }

    #[test]
    fn nodes_that_starve_together_are_sent_to_the_hub_in_turn() {
        let mut with_hub = private_swarm();
        assert_eq!([1, 2, 3, 4].map(|port| with_hub(port, 9, 0)), [true, false, false, false]);
        assert_eq!([2, 3, 4].map(|port| with_hub(port, 9, 15)), [true, false, false]);
        assert_eq!([with_hub(2, 5, 18), with_hub(3, 6, 18), with_hub(4, 9, 18)], [true, false, false]);
        assert_eq!([with_hub(3, 2, 21), with_hub(4, 9, 21)], [false, true], "only the third is fed by the second");
    }

    #[test]
    fn a_node_is_told_of_its_forerunner_and_of_everyone_once_it_stalls() {
        let (mut roster, start) = (Roster::default(), Instant::now());
        let mut told = |port: u16, millis| {
            let advice = roster.announce(([10, 0, 0, 1], port).into(), 9, true, start + Duration::from_millis(millis));
            (advice.peers.first().map(SocketAddr::port), advice.peers.len())
        };
        assert_eq!((1..=9).map(|port| told(port, port.into())).collect::<Vec<_>>()[8], (Some(8), FEW_NAMED));
        assert_eq!([told(2, 3000), told(2, 7000)], [(Some(1), 1), (Some(1), 8)]);
    }
}
