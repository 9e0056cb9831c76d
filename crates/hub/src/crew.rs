//! Which hubs serve agents. On the Kubernetes store each renews a Lease of its own, and reads the others'.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::Method;
use kube::{Client, Result};
use parking_lot::Mutex;
use serde_json::json;
use waveguide_api::resources::{Lease, LeaseSpec, SYSTEM_NAMESPACE};
use waveguide_api::{Key, Object};

use crate::lease::{self, DURATION, Elector, RENEWAL};
use crate::{Shared, rest};

const LEADER: &str = "waveguide-leader";
/// A label of a hub's own Lease: its id.
const MEMBER: &str = "waveguide.dev/hub";
const ADDRESSES: &str = "waveguide.dev/addresses";
/// A hub that has not reached the store for this long sends its agents to the others.
const CUT_OFF: Duration = Duration::from_secs(30);

/// By id, the addresses of each hub that is alive.
pub type Members = BTreeMap<String, Vec<String>>;

pub fn addresses(members: &Members) -> Vec<String> {
    let mut all = Vec::new();
    for address in members.values().flatten() {
        all.extend((!all.contains(address)).then(|| address.clone()));
    }
    all
}

/// By default, that of a hub that runs alone: it has no id and no members.
#[derive(Default)]
pub struct Crew {
    own: Option<(Client, Lease)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    live: Arc<Members>,
    /// By id, the other hubs' Leases and when each last changed.
    seen: BTreeMap<String, (Lease, Instant)>,
    read_at: Option<Instant>,
}

impl Crew {
    /// Reads the others. They do not know of this hub until [`Crew::renew`].
    pub async fn meet(
        client: &Client,
        listens: SocketAddr,
        addresses: &[String],
    ) -> anyhow::Result<(Self, Option<Arc<Elector>>)> {
        let identity = lease::identity(&listens.to_string())?;
        let id = identity.rsplit('_').next().unwrap_or_default();
        let mut own = Lease::at(&Key::new(SYSTEM_NAMESPACE, format!("waveguide-hub-{id}")));
        own.metadata.labels = Some([(MEMBER.into(), id.into())].into());
        own.metadata.annotations = Some([(ADDRESSES.into(), addresses.join(" "))].into());
        let lease_duration_seconds = DURATION.as_secs() as u32;
        own.spec = LeaseSpec { holder_identity: identity.clone(), lease_duration_seconds, ..LeaseSpec::default() };
        let crew = Self { own: Some((client.clone(), own)), ..Self::default() };
        if rest::unless(403, crew.read().await).context("cannot list the hubs' Leases")?.is_none() {
            tracing::warn!(
                "this hub may not use Leases in {SYSTEM_NAMESPACE}, so it must be the only one on its store"
            );
            return Ok((Self::default(), None));
        }
        Ok((crew, Some(Elector::new(client, Key::new(SYSTEM_NAMESPACE, LEADER), identity).into())))
    }

    /// Empty for a hub that runs alone.
    pub fn id(&self) -> &str {
        self.own.as_ref().and_then(|(_, own)| own.label_map().get(MEMBER)).map_or("", String::as_str)
    }

    /// With this hub.
    pub fn live(&self) -> Arc<Members> {
        self.state.lock().live.clone()
    }

    pub fn has_peers(&self) -> bool {
        self.live().len() > 1
    }

    pub fn is_cut_off(&self) -> bool {
        let state = self.state.lock();
        state.live.len() > 1 && state.read_at.is_some_and(|at| at.elapsed() > CUT_OFF)
    }

    pub async fn renew(&self) -> Result<()> {
        let Some((client, own)) = &self.own else { return Ok(()) };
        let patch = json!({"spec": {"renewTime": lease::now()}});
        if rest::unless(404, rest::text(client, Method::PATCH, &rest::path::<Lease>(&own.key()), &patch).await)?
            .is_none()
        {
            let spec = LeaseSpec { renew_time: lease::now(), ..own.spec.clone() };
            rest::create_with_namespace(client, &Lease { spec, ..own.clone() }).await?;
        }
        Ok(())
    }

    /// Gives the Leases that have lapsed.
    async fn read(&self) -> Result<Vec<Lease>> {
        let Some((client, own)) = &self.own else { return Ok(Vec::new()) };
        let path = format!("{}?labelSelector={MEMBER}", Lease::path(SYSTEM_NAMESPACE, ""));
        let leases = rest::list::<Lease>(client, &path).await?.items;
        let (mut state, now) = (self.state.lock(), Instant::now());
        // While this hub could not reach the store, the others may not have been able to renew.
        let was_away = state.read_at.replace(now).is_some_and(|at| now - at > DURATION / 2);
        let mut earlier = std::mem::take(&mut state.seen);
        for lease in leases.into_iter().filter(|lease| lease.name() != own.name()) {
            let id = lease.label_map().get(MEMBER).cloned().unwrap_or_default();
            let is_dead = lease::age(&lease) > DURATION.as_secs() as i64
                || lease::is_predecessor(&lease.spec.holder_identity, &own.spec.holder_identity);
            let changed_at = match earlier.remove(&id) {
                Some((old, at)) if old.spec == lease.spec && !(was_away && state.live.contains_key(&id)) => at,
                None if is_dead => now.checked_sub(DURATION).unwrap_or(now),
                _ => now,
            };
            state.seen.insert(id, (lease, changed_at));
        }
        let (live, lapsed): (Vec<_>, Vec<_>) = state.seen.iter().partition(|(_, (_, at))| now - *at < DURATION);
        let listed = |lease: &Lease| {
            lease.annotation(ADDRESSES).unwrap_or_default().split_whitespace().map(String::from).collect()
        };
        let members = live.into_iter().map(|(id, (lease, _))| (id.clone(), listed(lease)));
        let members = Members::from_iter(members.chain([(self.id().into(), listed(own))]));
        let lapsed = lapsed.into_iter().map(|(_, (lease, _))| lease.clone()).collect();
        if *state.live != members {
            state.live = Arc::new(members);
        }
        Ok(lapsed)
    }

    async fn remove(&self, lease: &Lease) {
        if let Some((client, _)) = &self.own {
            let options = json!({"preconditions": {"resourceVersion": lease.metadata.resource_version}});
            _ = rest::text(client, Method::DELETE, &rest::path::<Lease>(&lease.key()), &options).await;
        }
    }

    pub async fn leave(&self) {
        if let Some((_, own)) = &self.own {
            self.remove(own).await;
        }
    }
}

/// Keeps the list of hubs current until it is dropped.
pub async fn follow(shared: &Shared) {
    let crew = &shared.crew;
    loop {
        let before = crew.live();
        let turn = async {
            // Only a hub that serves agents counts.
            if shared.epoch() > 0 {
                crew.renew().await?;
            }
            for lease in crew.read().await?.iter().filter(|_| shared.is_leading()) {
                crew.remove(lease).await;
            }
            Result::<()>::Ok(())
        };
        if let Ok(Err(error)) = tokio::time::timeout(DURATION / 2, turn).await {
            tracing::debug!(error = rest::describe(&error), "cannot renew this hub's Lease");
        }
        if crew.live() != before || crew.is_cut_off() {
            shared.tables.bell.notify_one();
            shared.seats.nudge_all();
        }
        tokio::time::sleep(RENEWAL).await;
    }
}
