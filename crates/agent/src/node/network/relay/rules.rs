//! What the relay does with each datagram (RFC 8415, section 19). Nothing here does I/O.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv6Addr, SocketAddrV6};

use dhcproto::v6::{CLIENT_PORT, MessageType, OptionCode, SERVER_PORT};
use ipnet::Ipv6Net;
use waveguide_nodeconfig::network::{self, first_address, is_routable};

use super::leases::{Lease, Leases};
use super::wire::{self, Envelope, MAX_HOPS, Message};
use crate::node::network::intent;

/// From the clients of one interface, in each second.
pub const MAX_RATE: u32 = 200;
/// Of those, from one address, so that one host does not shut the others out.
pub const MAX_HOST_RATE: u32 = 50;
/// For each interface. At that rate, a server has 5 s to answer.
pub const MAX_PENDING: usize = 1024;
pub const MAX_MESSAGE_BYTES: usize = 4096;
/// A server that has answered nothing for this many seconds is reported.
const PATIENCE: u64 = 10;

/// An interface that is up, and relays.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    pub link: u32,
    pub mac: [u8; 6],
    pub prefix: Ipv6Net,
    pub relay: network::Relay,
}

impl Port {
    pub fn of(port: &intent::Port) -> Option<Self> {
        let (link, prefix) = port.live()?;
        Some(Self { name: port.name.clone(), link: link.index, mac: link.mac, prefix, relay: port.relay.clone()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ports {
    pub relayed: Vec<Port>,
    /// Every link to customers, with its prefix.
    pub all: Vec<(u32, Ipv6Net)>,
}

pub struct Datagram<'a> {
    pub from: Ipv6Addr,
    /// Where it came in.
    pub link: u32,
    /// The source of its frame.
    pub mac: Option<[u8; 6]>,
    pub bytes: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub struct Outgoing {
    pub to: SocketAddrV6,
    /// Unspecified or 0 leaves it to the kernel.
    pub source: Ipv6Addr,
    pub link: u32,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dropped {
    Malformed,
    /// It came from a place that may not send that.
    Misplaced,
    TooFast,
    TooFar,
    Unasked,
    TableFull,
    /// It gives away what is no customer's to have.
    UnsoundPrefix,
}

#[derive(Default)]
struct Traffic {
    /// The second, and by source the messages that have passed in it.
    rate: (u64, BTreeMap<Ipv6Addr, u32>),
    flooded_at: Option<u64>,
    pending: VecDeque<(Ipv6Addr, [u8; 3], MessageType)>,
    unanswered_since: Option<u64>,
}

#[derive(Default)]
pub struct Relay {
    pub ports: Vec<Port>,
    /// As in [`Ports`].
    pub customers: Vec<(u32, Ipv6Net)>,
    pub leases: Leases,
    pub max_leases: usize,
    /// The leases have changed.
    pub is_unsaved: bool,
    traffic: BTreeMap<String, Traffic>,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|it| format!("{it:02x}")).collect()
}

impl Relay {
    pub fn new(leases: Leases, max_leases: usize) -> Self {
        Self { leases, max_leases, ..Self::default() }
    }

    pub fn set_ports(&mut self, ports: Vec<Port>) {
        self.traffic.retain(|name, _| ports.iter().any(|new| new.name == *name && self.ports.contains(new)));
        self.ports = ports;
    }

    /// By interface.
    pub fn troubles(&self, now: u64) -> impl Iterator<Item = (String, String)> {
        self.traffic.iter().filter_map(move |(name, it)| {
            let is_silent = it.unanswered_since.is_some_and(|since| now >= since + PATIENCE);
            let is_flooded = it.flooded_at.is_some_and(|at| now < at + 60);
            let flooded = is_flooded.then_some("its clients send DHCPv6 too fast, and some is dropped");
            Some((name.clone(), is_silent.then_some("its DHCPv6 server does not answer").or(flooded)?.into()))
        })
    }

    #[cfg(test)]
    pub fn pending(&self) -> usize {
        self.traffic.values().map(|it| it.pending.len()).sum()
    }

    pub fn receive(&mut self, datagram: &Datagram, now: u64) -> Result<Outgoing, Dropped> {
        match datagram.bytes.first().map(|kind| MessageType::from(*kind)) {
            _ if datagram.bytes.len() > MAX_MESSAGE_BYTES => Err(Dropped::Malformed),
            Some(MessageType::RelayRepl) => self.answer(datagram, now),
            _ => self.forward(datagram, now),
        }
    }

    fn forward(&mut self, Datagram { from, link, mac, bytes }: &Datagram, now: u64) -> Result<Outgoing, Dropped> {
        let is_neighbour =
            |port: &&Port| port.link == *link && (from.is_unicast_link_local() || port.prefix.contains(from));
        let port = self.ports.iter().find(is_neighbour).ok_or(Dropped::Misplaced)?;
        let traffic = self.traffic.entry(port.name.clone()).or_default();
        if traffic.rate.0 != now {
            traffic.rate = (now, BTreeMap::new());
        }
        let passed = &mut traffic.rate.1;
        if passed.get(from) >= Some(&MAX_HOST_RATE) || passed.values().sum::<u32>() >= MAX_RATE {
            traffic.flooded_at = Some(now);
            return Err(Dropped::TooFast);
        }
        *passed.entry(*from).or_default() += 1;
        let message = Message::within(bytes, MessageType::RelayForw).ok_or(Dropped::Malformed)?;
        let (relayed, address) = (Envelope::read(bytes), first_address(port.prefix));
        if matches!(message.kind, MessageType::Advertise | MessageType::Reply | MessageType::Reconfigure) {
            return Err(Dropped::Misplaced);
        } else if relayed.as_ref().is_some_and(|it| it.hops >= MAX_HOPS) {
            return Err(Dropped::TooFar);
        }
        let envelope = Envelope {
            kind: MessageType::RelayForw,
            hops: relayed.as_ref().map_or(0, |it| it.hops + 1),
            link: if relayed.is_some() && !from.is_unicast_link_local() { Ipv6Addr::UNSPECIFIED } else { address },
            peer: *from,
            interface: Some(port.name.as_bytes()),
            inner: bytes,
        };
        let own_mac = port.relay.remote_id.unwrap_or(port.mac);
        let remote = port.relay.enterprise.map(|it| (OptionCode::RemoteId, [&it.to_be_bytes()[..], &own_mac].concat()));
        let subscriber = mac.filter(|_| port.relay.subscriber_id).map(|it| (OptionCode::SubscriberId, it.to_vec()));
        let more = remote.into_iter().chain(subscriber).filter(|_| relayed.is_none());
        let bytes = envelope.write(more).ok_or(Dropped::Malformed)?;

        traffic.pending.retain(|it| (it.0, it.1) != (*from, message.transaction));
        traffic.pending.drain(..traffic.pending.len().saturating_sub(MAX_PENDING - 1));
        traffic.pending.push_back((*from, message.transaction, message.kind));
        if matches!(message.kind, MessageType::Solicit | MessageType::Rebind) {
            traffic.unanswered_since.get_or_insert(now);
        } else if matches!(message.kind, MessageType::Release | MessageType::Decline) {
            for (prefix, _) in message.bindings {
                self.is_unsaved |= self.leases.release(prefix, &port.name, &hex(message.client));
            }
        }
        Ok(Outgoing { to: SocketAddrV6::new(port.relay.server, SERVER_PORT, 0, 0), source: address, link: 0, bytes })
    }

    fn answer(&mut self, datagram: &Datagram, now: u64) -> Result<Outgoing, Dropped> {
        let envelope = Envelope::read(datagram.bytes).ok_or(Dropped::Malformed)?;
        let is_meant = |port: &&Port| match envelope.interface {
            Some(name) => name == port.name.as_bytes(),
            None => envelope.link == first_address(port.prefix),
        };
        let port = self.ports.iter().find(is_meant).ok_or(Dropped::Misplaced)?.clone();
        // A customer could take the server's address.
        let is_forged =
            self.customers.iter().any(|(link, prefix)| *link == datagram.link && !prefix.contains(&datagram.from));
        let is_neighbour = envelope.peer.is_unicast_link_local() || port.prefix.contains(&envelope.peer);
        if datagram.from != port.relay.server || is_forged || !is_neighbour {
            return Err(Dropped::Misplaced);
        }
        let message = Message::within(envelope.inner, MessageType::RelayRepl).ok_or(Dropped::Malformed)?;
        let traffic = self.traffic.entry(port.name.clone()).or_default();
        let asked =
            traffic.pending.iter().find(|it| (it.0, it.1) == (envelope.peer, message.transaction)).map(|it| it.2);
        traffic.unanswered_since = None;
        match (message.kind, asked) {
            (MessageType::Reconfigure, _) => {}
            (_, None) => return Err(Dropped::Unasked),
            (
                MessageType::Reply,
                Some(MessageType::Solicit | MessageType::Request | MessageType::Renew | MessageType::Rebind),
            ) => self.learn(&port, envelope.peer, &message, now)?,
            _ => {}
        }
        let number = if wire::is_envelope(envelope.inner) { SERVER_PORT } else { CLIENT_PORT };
        let to = SocketAddrV6::new(
            envelope.peer,
            number,
            0,
            if envelope.peer.is_unicast_link_local() { port.link } else { 0 },
        );
        Ok(Outgoing { to, source: Ipv6Addr::UNSPECIFIED, link: port.link, bytes: envelope.inner.into() })
    }

    /// A client is not told of a lease that would have no route.
    fn learn(&mut self, port: &Port, via: Ipv6Addr, reply: &Message, now: u64) -> Result<(), Dropped> {
        let (ended, given): (Vec<_>, Vec<_>) = reply.bindings.iter().copied().partition(|(_, lifetime)| *lifetime == 0);
        let is_sound = |prefix: &Ipv6Net| {
            let is_vital = |it: &Port| prefix.contains(&it.relay.server) || prefix.contains(&first_address(it.prefix));
            prefix.prefix_len() >= 16 && is_routable(prefix.addr()) && !self.ports.iter().any(is_vital)
        };
        let (client, prefixes) = (hex(reply.client), Vec::from_iter(given.iter().map(|(prefix, _)| *prefix)));
        if !prefixes.iter().all(is_sound) {
            return Err(Dropped::UnsoundPrefix);
        }
        for (prefix, _) in ended {
            self.is_unsaved |= self.leases.release(prefix, &port.name, &client);
        }
        let relayed = Vec::from_iter(self.ports.iter().map(|it| &*it.name));
        if !self.leases.make_room(&port.name, &prefixes, self.max_leases, &relayed) {
            return Err(Dropped::TableFull);
        }
        for (prefix, lifetime) in given {
            let until = (lifetime != u32::MAX).then(|| now + u64::from(lifetime));
            self.leases.all.insert(prefix, Lease { interface: port.name.clone(), via, client: client.clone(), until });
            self.is_unsaved = true;
        }
        Ok(())
    }
}
