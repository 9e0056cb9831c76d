//! The connections that have shown no certificate, token or credential yet. Anybody can open one, so they are limited in
//! number, and their refusals in rate.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

const PLACES: usize = 2048;
/// No connection is closed to make room before it has had this long.
const GRACE: Duration = Duration::from_secs(5);
/// Strangers get this many refusals at once, and then one in each interval.
const BURST: u32 = 200;
const REFUSAL_INTERVAL: Duration = Duration::from_millis(10);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Lobby {
    room: Arc<Room>,
    /// Held while a refusal waits, which keeps them in order.
    refusals: tokio::sync::Mutex<Allowance>,
    logs: Mutex<Allowance>,
}

#[derive(Default)]
struct Room {
    guests: Mutex<Guests>,
    has_space: Notify,
}

#[derive(Default)]
struct Guests {
    /// By network and then by number, when each came, and what closes it.
    by_network: HashMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>,
    count: usize,
    arrivals: u64,
}

/// A connection's place. The default is that of one which needs none.
#[derive(Clone, Default)]
pub struct Ticket(Option<Arc<Place>>);

struct Place {
    room: Arc<Room>,
    network: IpAddr,
    number: u64,
    eviction: CancellationToken,
}

/// The time until which a rate is used up.
#[derive(Default)]
struct Allowance(Option<Instant>);

impl Allowance {
    fn next(&self, interval: Duration, now: Instant) -> Instant {
        self.0.and_then(|used| used.checked_sub(interval * BURST)).map_or(now, |next| next.max(now))
    }

    fn spend(&mut self, interval: Duration, now: Instant) {
        self.0 = Some(self.0.unwrap_or(now).max(now) + interval);
    }
}

/// One host has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Guests {
    fn remove(&mut self, network: IpAddr, number: u64) -> Option<CancellationToken> {
        let own = self.by_network.get_mut(&network)?;
        let (_, eviction) = own.remove(&number)?;
        if own.is_empty() {
            self.by_network.remove(&network);
        }
        self.count -= 1;
        Some(eviction)
    }

    /// Closes the oldest connection of the network that has the most, or says when that may be done.
    fn make_room(&mut self, now: Instant) -> Result<(), Instant> {
        let crowd = (self.count >= PLACES).then(|| self.by_network.iter().max_by_key(|(_, own)| own.len())).flatten();
        match crowd.and_then(|(network, own)| Some((*network, own.first_key_value()?))) {
            Some((_, (_, (came, _)))) if now < *came + GRACE => return Err(*came + GRACE),
            Some((network, (&number, _))) => self.remove(network, number).iter().for_each(CancellationToken::cancel),
            None => {}
        }
        Ok(())
    }
}

impl Lobby {
    /// Waits for a place. Further connections wait in the kernel meanwhile.
    pub async fn enter(&self, address: IpAddr) -> Ticket {
        loop {
            let Err(next) = self.room.guests.lock().make_room(Instant::now()) else { break };
            _ = timeout_at(next, self.room.has_space.notified()).await;
        }
        let (mut guests, network, eviction) = (self.room.guests.lock(), network(address), CancellationToken::new());
        (guests.count, guests.arrivals) = (guests.count + 1, guests.arrivals + 1);
        let number = guests.arrivals;
        guests.by_network.entry(network).or_default().insert(number, (Instant::now(), eviction.clone()));
        Ticket(Some(Arc::new(Place { room: self.room.clone(), network, number, eviction })))
    }

    /// Makes a stranger wait for its turn.
    pub async fn pace(&self, ticket: &Ticket) {
        if ticket.is_stranger() {
            let mut allowance = self.refusals.lock().await;
            sleep_until(allowance.next(REFUSAL_INTERVAL, Instant::now())).await;
            allowance.spend(REFUSAL_INTERVAL, Instant::now());
        }
    }

    /// Comes before a refusal, and says whether the log should have it.
    pub async fn turn_away(&self, ticket: &Ticket) -> bool {
        self.pace(ticket).await;
        let (mut logs, now) = (self.logs.lock(), Instant::now());
        !ticket.is_stranger() || (logs.next(LOG_INTERVAL, now) <= now).then(|| logs.spend(LOG_INTERVAL, now)).is_some()
    }
}

impl Ticket {
    /// The connection has shown who it is, and gives up its place.
    pub fn vouch(&self) {
        self.0.iter().for_each(|place| place.leave());
    }

    fn is_stranger(&self) -> bool {
        self.0.as_ref().is_some_and(|place| {
            let guests = place.room.guests.lock();
            guests.by_network.get(&place.network).is_some_and(|own| own.contains_key(&place.number))
        })
    }

    /// Cancelled once the connection must make room for another.
    pub fn eviction(&self) -> CancellationToken {
        self.0.as_ref().map(|place| place.eviction.clone()).unwrap_or_default()
    }
}

impl Place {
    fn leave(&self) {
        if self.room.guests.lock().remove(self.network, self.number).is_some() {
            self.room.has_space.notify_one();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_lobby_closes_the_oldest_stranger_of_the_largest_crowd() {
        let (lobby, began) = (Lobby::default(), Instant::now());
        let site = lobby.enter([10, 0, 0, 1].into()).await;
        let mut crowd = Vec::new();
        for host in 0..PLACES as u128 {
            crowd.push(lobby.enter(Ipv6Addr::from_bits(0xfd00 << 112 | host).into()).await);
            crowd[0].vouch();
        }
        assert_eq!(began.elapsed(), Duration::ZERO);
        let _late = lobby.enter([10, 0, 0, 2].into()).await;
        assert_eq!(began.elapsed(), GRACE);
        let closed = [&site, &crowd[0], &crowd[1], &crowd[2]].map(|it| it.eviction().is_cancelled());
        assert_eq!(closed, [false, false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_strangers_wait_for_their_refusals() {
        let (lobby, began) = (Lobby::default(), Instant::now());
        let (stranger, mut logged) = (lobby.enter([10, 0, 0, 1].into()).await, 0);
        for _ in 0..=BURST + 500 {
            logged += u32::from(lobby.turn_away(&stranger).await);
        }
        assert_eq!((began.elapsed(), logged), (REFUSAL_INTERVAL * 500, BURST + 6));
        stranger.vouch();
        assert!(lobby.turn_away(&stranger).await);
        assert_eq!(began.elapsed(), REFUSAL_INTERVAL * 500);
    }
}
