//! The DHCPv6 relay. A lease is stored before its client hears of it.

mod leases;
mod rules;
mod sockets;
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::Path;
use std::time::Duration;

use futures::future::OptionFuture;
use ipnet::Ipv6Net;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use tokio::sync::watch;
use waveguide_api::Time;

use crate::node::settings::{KERNEL_BOOT_ID, boot_id};
use crate::state::Folder;
use leases::{Leases, Moment};
use rules::{Datagram, Dropped, MAX_MESSAGE_BYTES, Relay};
pub use rules::{Port, Ports};
use sockets::Sockets;

const TICK: Duration = Duration::from_secs(1);
/// So many datagrams share one write of the leases.
const BATCH: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Each with its interface, and the client that it is routed to.
    pub leases: Vec<(String, Ipv6Net, Ipv6Addr)>,
    /// By interface.
    pub troubles: BTreeMap<String, String>,
    pub fault: String,
}

impl View {
    pub fn of(leases: &Leases) -> Self {
        let leases = leases.all.iter().map(|(prefix, it)| (it.interface.clone(), *prefix, it.via)).collect();
        Self { leases, ..Self::default() }
    }
}

pub struct Wire {
    pub ports: watch::Sender<Ports>,
    pub view: watch::Sender<View>,
}

/// A lease, for a person on the node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub prefix: String,
    pub interface: String,
    pub via: String,
    /// The DUID, in hex.
    pub client: String,
    /// Absent if it never ends.
    pub seconds_left: Option<u64>,
}

fn uptime() -> u64 {
    clock_gettime(ClockId::Boottime).tv_sec as u64
}

fn moment() -> Moment {
    Moment { boot: boot_id(Path::new(KERNEL_BOOT_ID)), uptime: uptime(), clock: Time::now().0 }
}

/// A damaged file must not keep the relay from running: clients renew, and it learns again.
pub fn restore(folder: &Folder) -> Leases {
    let mut leases: Leases = folder.load().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
    leases.resume(moment());
    leases
}

pub fn holdings(state_dir: &Path) -> anyhow::Result<Vec<Holding>> {
    let mut leases: Leases = Folder::read(state_dir)?;
    leases.resume(moment());
    let holding = |(prefix, it): (Ipv6Net, leases::Lease)| Holding {
        prefix: prefix.to_string(),
        seconds_left: it.until.map(|until| until - leases.at.uptime),
        interface: it.interface,
        via: it.via.to_string(),
        client: it.client,
    };
    Ok(leases.all.into_iter().map(holding).collect())
}

/// Never ends.
pub async fn run(leases: Leases, max_leases: usize, folder: &Folder, wire: &Wire) {
    let (mut relay, mut ports, mut sockets) = (Relay::new(leases, max_leases), wire.ports.subscribe(), None::<Sockets>);
    let (mut buffer, mut fault, mut warned) = (vec![0; MAX_MESSAGE_BYTES + 1], String::new(), 0);
    // In a new boot they count from another start, which the next agent must find.
    relay.is_unsaved = !relay.leases.all.is_empty();
    loop {
        let Ports { relayed: wanted, all } = ports.borrow_and_update().clone();
        relay.customers = all;
        if wanted != relay.ports || sockets.is_none() {
            drop(sockets.take());
            let opened = (!wanted.is_empty()).then(|| Sockets::open(&wanted)).transpose();
            fault = opened
                .as_ref()
                .err()
                .map(|error| format!("the DHCPv6 relay cannot listen: {error}"))
                .unwrap_or_default();
            sockets = opened.ok().flatten();
            relay.set_ports(wanted);
        }
        let (now, mut outgoing) = (uptime(), Vec::new());
        for _ in 0..BATCH {
            let Some(sockets) = &mut sockets else { break };
            let Some((length, from, link)) = sockets.receive(&mut buffer) else { break };
            let bytes = &buffer[..length];
            let mac = if wire::is_envelope(bytes) { None } else { sockets.mac(link, from, bytes).await };
            match relay.receive(&Datagram { from, link, mac, bytes }, now) {
                Ok(one) => outgoing.push(one),
                Err(why @ (Dropped::TableFull | Dropped::UnsoundPrefix)) if now >= warned + 60 => {
                    tracing::warn!(?why, "the relay has dropped a server's reply");
                    warned = now;
                }
                Err(why) => tracing::debug!(?why, %from, "the relay has dropped a message"),
            }
        }
        if relay.leases.expire(now) | relay.is_unsaved {
            relay.leases.at = moment();
            // A full disk takes no customer down.
            relay.is_unsaved = folder.save(&relay.leases).await.is_err();
        }
        for (sockets, one) in sockets.iter().flat_map(|sockets| outgoing.iter().map(move |it| (sockets, it))) {
            _ = sockets.send(one).inspect_err(|error| tracing::debug!(%error, to = %one.to, "the relay cannot send"));
        }
        let unsaved = relay
            .ports
            .iter()
            .filter(|_| relay.is_unsaved)
            .map(|it| (it.name.clone(), "its leases cannot be stored".into()));
        let view = View {
            troubles: relay.troubles(now).chain(unsaved).collect(),
            fault: fault.clone(),
            ..View::of(&relay.leases)
        };
        wire.view.send_if_modified(|old| std::mem::replace(old, view) != *old);
        // However fast clients send, the rest of the agent gets its turn.
        tokio::time::sleep(Duration::from_millis(10)).await;
        tokio::select! {
            Some(()) = OptionFuture::from(sockets.as_ref().map(Sockets::readable)) => {}
            Ok(()) = ports.changed() => {}
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

#[cfg(test)]
mod tests;
