//! The node agent. It prepares the spare slot and begins a trial; a watchdog outside it makes every switch of slots.

pub mod by_hand;
pub mod check;
mod commit;
mod config;
mod configured;
mod fetch;
mod flash;
#[doc(hidden)]
pub mod fuzz;
mod health;
mod live;
mod network;
mod prepare;
mod record;
mod runtime;
mod settings;
mod shell;
pub mod simulated;
mod slots;
mod trial;
mod vet;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;
use waveguide_api::names;
use waveguide_api::protocol::Refusal;
use waveguide_api::resources::NodeReport;

use crate::clock::HubClock;
use crate::link::tls::Stranger;
use crate::link::{Link, NodeLink};
use crate::state::Folder;
use crate::{Options, local};
use live::{Live, Notice};
pub use network::Holding;
use record::Record;
use runtime::{Runtime, Wires};
use settings::Settings;
use trial::Trial;

const REFUSED_PAUSE: Duration = Duration::from_secs(30);

/// Those that the hardware came with, and only if there are none, those that were made up for it.
pub fn mac_addresses() -> Vec<String> {
    let interfaces = std::fs::read_dir("/sys/class/net").into_iter().flatten().flatten().filter_map(|entry| {
        let read = |name: &str| std::fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        let address = names::mac_address(&read("address")).ok().filter(|it| it != "00:00:00:00:00:00")?;
        Some((
            !entry.path().join("device").exists(),
            read("addr_assign_type").trim() != "0",
            entry.file_name(),
            address,
        ))
    });
    let all = std::collections::BTreeSet::from_iter(interfaces);
    let has_hardware = all.first().is_some_and(|(is_virtual, ..)| !is_virtual);
    all.into_iter().filter(|(is_virtual, ..)| !is_virtual || !has_hardware).map(|(.., address)| address).collect()
}

/// Runs until the hub refuses the agent for good, or for ever if it keeps the network. Dropping it at any point is
/// safe.
pub async fn run(options: Options, settings: &Path, mac_addresses: Vec<String>) -> Result<()> {
    let settings = &Settings::read(settings)?;
    let state_dir = &std::path::absolute(options.state_dir.as_ref().context("a node needs a state folder")?)?;
    let (folder, shared) = (&Folder::open(Some(state_dir))?, &node_link(settings, mac_addresses));
    let network = &network::Wire::new(settings.network.is_some(), folder);
    let mac = shared.mac_addresses.first().map(String::as_str);
    let notice = &Notice::open(state_dir);
    let persist = async {
        loop {
            let error = match Box::pin(keep(&options, settings, (folder, state_dir), shared, network, notice)).await {
                // The relay runs in this process, and customers must not depend on the hub.
                Err(error) if settings.network.is_some() && (error.is::<Refusal>() || error.is::<Stranger>()) => error,
                ended => return ended,
            };
            tracing::error!("{error:#}; the network is kept meanwhile");
            *shared.error.lock() = format!("{error:#}");
            _ = tokio::time::timeout(REFUSED_PAUSE, post_waiting(notice, shared, network)).await;
        }
    };
    // The first PoP needs its network to join.
    tokio::select! {
        biased;
        ended = persist => ended,
        () = network::keep(settings, folder, state_dir, mac, network) => Ok(()),
    }
}

/// For `agent status`, while no runtime does that. Never ends.
async fn post_waiting(notice: &Notice, shared: &NodeLink, network: &network::Wire) {
    loop {
        let node = NodeReport { network: network.report().map(Box::new), ..NodeReport::default() };
        notice.post(Live { error: shared.error.lock().clone(), node, ..Live::default() });
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn node_link(settings: &Settings, mac_addresses: Vec<String>) -> NodeLink {
    let file = settings.config.as_ref().map(|it| it.file.clone());
    let own_hubs = Box::new(move || file.as_deref().map(network::hubs_in).unwrap_or_default());
    NodeLink { mac_addresses, own_hubs: Some(own_hubs), needs_ca: settings.network.is_some(), ..NodeLink::default() }
}

async fn keep(
    options: &Options,
    settings: &Settings,
    (folder, state_dir): (&Folder, &Path),
    shared: &NodeLink,
    network: &network::Wire,
    notice: &Notice,
) -> Result<()> {
    // A node may wait long for its approval, and neither a trial nor a boot loader waits with it.
    match Trial::find(state_dir)? {
        Some(trial) if trial.has_asked_to_reboot() => trial.ensure_watchdog()?,
        Some(_) => {}
        None => _ = runtime::settle(settings, state_dir).await?,
    }
    let mut link = Link::new(options, folder, Some(shared))?;
    loop {
        tokio::select! {
            biased;
            joined = link.enrol() => joined?,
            () = post_waiting(notice, shared, network) => {}
        }
        let (progress, record, name) = (link.saved_state()?, folder.load::<Record>()?, link.name().to_owned());
        let clock = &HubClock::resume(progress.clock);
        let ((inbox, received), (observed, outbox)) = (watch::channel(progress.inbox.clone()), watch::channel(None));
        let ((sensed, local), (examined, health)) =
            (watch::channel(local::look(options, &name).await), watch::channel(None));
        let runtime = Runtime {
            fetcher: fetch::Fetcher {
                folder: state_dir.join("downloads"),
                link: shared,
                is_connected: &options.is_connected,
                progress: Default::default(),
                settings,
            },
            stored: record.clone(),
            boot: String::new(),
            booted: Default::default(),
            job: Default::default(),
            config: None,
            awaited: None,
            changed_at: Instant::now(),
            outage_at: Instant::now() + settings.trial / 2,
            folder,
            state_dir,
            settings,
            clock,
            health,
            network,
            progress,
            record,
        };
        tokio::select! {
            result = local::follow(options, &name, &sensed) => return result,
            () = health::follow(settings, state_dir, clock, network, examined) => {}
            result = runtime.run(Wires { received, local, observed, notice }) => return result,
            revoked = link.serve(clock, inbox, outbox) => revoked?,
        }
    }
}
