//! The loop that compares the network with the config file, and mends it.

pub mod files;
mod machine;
mod pop;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use waveguide_api::clip;
use waveguide_api::resources::NetworkReport;
use waveguide_nodeconfig::network::{Network, zone_id};

use super::bird::Bird;
use super::claims::{Collector, Credentials, Teller, Word};
use super::drain::{Drain, Phase};
use super::intent::{Facts, Intent, Numbering};
use super::kernel::{Kernel, State};
use super::radvd::Radvd;
use super::{Settings, Status, Wire, relay, report};
use crate::node::config::read_file;
use crate::state::{Folder, Kept};

const TICK: Duration = Duration::from_secs(1);
/// Lets a burst of changes share one pass.
const GATHER: Duration = Duration::from_millis(100);
/// The kernel is read this often even if it has said nothing.
const DISTRUST: Duration = Duration::from_secs(10);
const MAX_FAULTS: usize = 20;

pub struct Site<'a> {
    pub node: &'a crate::node::settings::Settings,
    pub own: &'a Settings,
    pub file: &'a Path,
    pub folder: &'a Folder,
    pub state_dir: &'a Path,
    pub mac: Option<&'a str>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    /// What it goes by. A config that cannot be read leaves this as it is.
    network: Network,
    /// The hash of the config file outside any trial, and what it went by then.
    confirmed: (String, Network),
    numberings: BTreeMap<String, Numbering>,
    /// By CPE interface, the `accept_ra` that it had before.
    accept_ra: BTreeMap<String, String>,
    /// Those that it has added, with their interfaces.
    addresses: BTreeSet<(String, Ipv6Net)>,
    /// The interface that it has added, and that one's parent.
    vlan: Option<(String, u32)>,
    /// The links that it has switched on in this boot.
    boot: String,
    raised: BTreeSet<u32>,
}

impl Kept for Memory {
    const FILE: &str = "network.json";
}

struct Keeper<'a> {
    site: &'a Site<'a>,
    wire: &'a Wire,
    memory: Memory,
    /// As it is on the disk.
    stored: Memory,
    /// The config file as it was last read, and what is wrong with it.
    config: Option<(Option<String>, Vec<String>)>,
    state: State,
    read_at: Instant,
    bird: Bird<'a>,
    has_session: bool,
    /// When the PoP last had a route to each prefix that it announces.
    routed_at: BTreeMap<Ipv6Net, Instant>,
    radvd: Radvd<'a>,
    drain: Drain<'a>,
    credentials: Credentials,
    collector: Collector,
    teller: Teller,
    relay: &'a relay::Wire,
}

pub async fn run(site: Site<'_>, wire: &Wire) {
    let (site, own, bell) = (&site, site.own, Arc::new(Notify::new()));
    let memory: Memory = site.folder.load().inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
    let (leases, credentials) = (relay::restore(site.folder), Credentials::default());
    let relay = &relay::Wire { ports: watch::Sender::default(), view: watch::Sender::new(relay::View::of(&leases)) };
    let mut keeper = Keeper {
        stored: memory.clone(),
        config: None,
        state: State::default(),
        read_at: Instant::now(),
        bird: Bird::new(own),
        // Until BIRD has been asked, the routes that the last agent left stay.
        has_session: true,
        routed_at: BTreeMap::new(),
        radvd: Radvd::new(own),
        drain: Drain {
            settings: own,
            boot_id_file: &site.node.boot_id_file,
            patience: site.node.reboot_timeout,
            began: None,
        },
        collector: Collector::new(own, credentials.clone(), bell.clone()),
        teller: Teller::new(credentials.clone()),
        credentials,
        memory,
        relay,
        site,
        wire,
    };
    let keep = async {
        let (mut kernel, mut relayed, mut orders) = (None, relay.view.subscribe(), wire.orders.subscribe());
        loop {
            let began = Instant::now();
            let passed = async {
                let own =
                    kernel.take().map_or_else(|| Kernel::open(bell.clone()), Ok).context("cannot reach the kernel")?;
                let status = Box::pin(keeper.pass(&own)).await?;
                kernel = Some(own);
                Ok(status)
            };
            let passed = passed.await;
            keeper.publish(passed);
            tokio::time::sleep(GATHER.max(began.elapsed().min(TICK))).await;
            tokio::select! {
                () = bell.notified() => {}
                () = wire.bell.notified() => {}
                Ok(()) = relayed.changed() => {}
                Ok(()) = orders.changed() => {}
                () = tokio::time::sleep(TICK - GATHER) => {}
            }
        }
    };
    tokio::join!(keep, relay::run(leases, own.max_leases, site.folder, relay));
}

impl Keeper<'_> {
    /// A full disk takes no customer down.
    async fn save(&mut self) {
        if self.memory != self.stored && self.site.folder.save(&self.memory).await.is_ok() {
            self.stored.clone_from(&self.memory);
        }
    }

    /// Gives the file, and what is wrong with it.
    fn read_config(&mut self) -> (Option<String>, Vec<String>) {
        let text = match read_file(self.site.file) {
            Ok(text) => text,
            Err(error) => return (Some(String::new()), vec![format!("its config file cannot be read: {error}")]),
        };
        let Memory { network, confirmed, .. } = &mut self.memory;
        let hash = || text.as_ref().map(waveguide_api::digest).unwrap_or_default();
        let (_, faults) = self.config.take().filter(|(known, _)| *known == text).unwrap_or_else(|| {
            // The way back must not borrow from the config that has failed.
            if confirmed.0 == hash() {
                network.clone_from(&confirmed.1);
            }
            let is_in_use = network.pop.is_some() || !network.cpe.is_empty();
            let faults = match text.as_deref().map(super::read) {
                None => Vec::from_iter(is_in_use.then(|| "its config file is missing, so it keeps what it had".into())),
                Some(Err(why)) => vec![why],
                Some(Ok(reading)) => {
                    *network = reading.mended(network);
                    reading.obstacles().map(ToString::to_string).collect()
                }
            };
            (None, faults)
        });
        if self.wire.is_calm.load(Ordering::Relaxed) {
            *confirmed = (hash(), network.clone());
        }
        self.config.insert((text, faults)).clone()
    }

    async fn look(&mut self, kernel: &Kernel) -> Result<()> {
        kernel.take_news();
        (self.state, self.read_at) = (kernel.read().await.context("cannot read the kernel's routes")?, Instant::now());
        Ok(())
    }

    async fn pass(&mut self, kernel: &Kernel) -> Result<Status> {
        let (own, (text, mut faults)) = (self.site.own, self.read_config());
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&own.run_dir);
        faults.extend(made.err().map(|error| format!("cannot make {}: {error}", own.run_dir.display())));
        if kernel.take_news() || self.read_at.elapsed() > DISTRUST {
            self.look(kernel).await?;
        }
        // One turn removes a VLAN, one adds the next, and one switches that on.
        let mut refused = Vec::new();
        for _ in 0..3 {
            refused.clear();
            if !self.set_links(kernel, &mut refused).await {
                break;
            }
            self.look(kernel).await?;
        }
        faults.append(&mut refused);
        let (phase, relayed) = (self.drain.phase(), self.relay.view.borrow().clone());
        let intent = Intent::new(&Facts {
            network: &self.memory.network,
            settings: own,
            kernel: &self.state,
            numberings: &self.memory.numberings,
            leases: &relayed.leases,
            has_session: self.has_session,
            is_draining: phase != Phase::Serving,
        });
        faults.extend(intent.faults.iter().cloned());
        let has_changed = self.set_addresses(kernel, &intent, &mut faults).await;
        if self.set_routes(kernel, &intent, &mut faults).await || has_changed {
            self.look(kernel).await?;
        }
        self.memory.numberings.retain(|name, _| self.memory.network.cpe.contains_key(name));
        self.memory.numberings.extend(intent.ports.iter().filter_map(|it| Some((it.name.clone(), it.numbering?))));
        self.save().await;

        faults.extend(self.radvd.load(&intent.ports).await.err().map(|error| format!("radvd: {error:#}")));
        let links = intent.ports.iter().filter_map(|it| it.live().map(|(link, prefix)| (link.index, prefix)));
        let ports =
            relay::Ports { relayed: intent.ports.iter().filter_map(relay::Port::of).collect(), all: links.collect() };
        self.relay.ports.send_if_modified(|old| std::mem::replace(old, ports) != *old);
        faults.extend(Some(relayed.fault.clone()).filter(|it| !it.is_empty()));
        self.credentials.refresh(self.site.state_dir);
        let orders = self.wire.orders.borrow().clone();
        let ids = [orders.id.clone(), zone_id("", self.site.mac)].into_iter().filter(|it| !it.is_empty());
        self.teller.tell(&orders.pops, Word { ids: ids.collect(), prefixes: intent.published.clone() });
        let pop = self.keep_pop(&intent, phase, &mut faults).await;
        self.drain.answer(pop.is_some(), phase == Phase::Closed && pop.as_ref().is_none_or(|it| it.established() == 0));

        let network = &self.memory.network;
        let report = NetworkReport {
            node_prefix: network.node_prefix.map(|it| it.to_string()).unwrap_or_default(),
            interfaces: intent
                .ports
                .iter()
                .map(|it| report::interface(it, network, &relayed, own.max_leases))
                .collect(),
            told_pops: self.teller.told(),
            unreached_pops: self.teller.unreached(),
            faults: faults.iter().take(MAX_FAULTS).map(|it| clip(it, 400).into()).collect(),
            ignored: network.ignored.clone(),
            pop,
        };
        Ok(Status { text, report })
    }

    /// A pass that failed says nothing of what is there.
    fn publish(&self, passed: Result<Status>) {
        let old = self.wire.status.borrow().clone();
        let new = passed.unwrap_or_else(|error| {
            let Status { text, report } = old.clone().unwrap_or_default();
            Status { text, report: NetworkReport { faults: vec![format!("{error:#}")], ..report } }
        });
        if old.as_ref() != Some(&new) {
            let known = old.map(|it| it.report.troubles()).unwrap_or_default();
            new.report
                .troubles()
                .iter()
                .filter(|it| !known.contains(it))
                .for_each(|it| tracing::warn!("network: {it}"));
            self.wire.status.send_replace(Some(new));
        }
    }
}
