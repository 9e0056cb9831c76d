//! A PoP's part of a pass: what it announces, and how its sessions stand.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use waveguide_api::resources::PopReport;
use waveguide_nodeconfig::network::zone_members;

use super::Keeper;
use crate::node::network::announce::{Reach, announce};
use crate::node::network::bird::Peering;
use crate::node::network::drain::Phase;
use crate::node::network::intent::Intent;
use crate::node::network::report;

/// A prefix outlasts its route by this long, so that the Internet does not hear of each step that the mesh takes.
const DAMPING: Duration = Duration::from_secs(2);

impl Keeper<'_> {
    fn mac(&self, intent: &Intent) -> [u8; 6] {
        let parts = self.site.mac.into_iter().flat_map(|it| it.split(':')).flat_map(|it| u8::from_str_radix(it, 16));
        Vec::from_iter(parts).try_into().ok().or(intent.uplink.as_ref().map(|it| it.mac)).unwrap_or_default()
    }

    pub(super) async fn keep_pop(
        &mut self,
        intent: &Intent,
        phase: Phase,
        faults: &mut Vec<String>,
    ) -> Option<PopReport> {
        let (network, own, now) = (&self.memory.network, self.site.own, Instant::now());
        let listens = report::listens(network, own.port);
        faults.extend(
            self.collector
                .listen(!listens.is_empty())
                .err()
                .map(|why| format!("cannot listen on the port {}: {why}", own.port)),
        );
        if network.bgp().is_none() {
            self.bird.stop().await;
        }
        let pop = network.pop.as_deref()?;
        let zone = zone_members(&network.zone);
        // A zone that is on trial may yet be taken back.
        if self.wire.is_calm.load(Ordering::Relaxed) {
            self.collector.forget_silent(|node, claim| !claim.is_in(node, &zone));
        }
        let reach = Reach::new(&self.state, intent.uplink.as_ref().map(|it| it.index), own.table);
        let announcement = self.collector.with_claims(|claims| announce(network, &intent.published, claims, &reach));
        self.routed_at.retain(|prefix, at| announcement.unrouted.contains_key(prefix) && now - *at < DAMPING);
        self.routed_at.extend(announcement.routed.iter().map(|prefix| (*prefix, now)));
        let announced = BTreeSet::from_iter(self.routed_at.keys().copied().filter(|_| phase == Phase::Serving));
        let mut report = PopReport {
            is_down: intent.uplink.as_ref().is_some_and(|it| !it.is_running),
            is_draining: phase != Phase::Serving,
            zone: PopReport::zone_hash(&network.zone),
            network_prefix: network.seed_prefix().map(|it| it.to_string()).unwrap_or_default(),
            listens,
            ..report::pop(pop, &self.state, &announced, &announcement)
        };
        if let Some(bgp) = &pop.bgp {
            let (address, mac, is_closed) = (pop.address.addr(), self.mac(intent), phase == Phase::Closed);
            let peering = Peering { bgp, address, mac, prefixes: &announced, is_closed };
            let loaded = self.bird.load(&peering).await;
            let (sessions, answered) = self.bird.sessions(&peering).await;
            report.sessions = sessions;
            // A BIRD that is slow to answer has lost no session for that.
            self.has_session =
                report.established() > 0 || self.has_session && answered.is_err() && self.bird.is_running().await;
            faults.extend(loaded.and(answered).err().map(|error| format!("BIRD: {error:#}")));
        }
        Some(report)
    }
}
