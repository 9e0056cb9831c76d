//! Who decides: an election by compare-and-swap on a Lease, by the rules that TALM follows too.
//!
//! Times are taken on each hub's own steady clock, from when it saw the Lease change, so wall clocks need not agree.

use std::sync::Arc;
use std::time::Duration;

use kube::{Client, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use waveguide_api::resources::{Lease, LeaseSpec, Namespace};
use waveguide_api::{Key, Object, Time};

use crate::rest;
use crate::table::Table;

/// How long others wait for a renewal.
pub const DURATION: Duration = Duration::from_secs(12);
/// The holder stops this long after its last renewal began, which is before anyone else may start.
const TENURE: Duration = Duration::from_secs(10);
pub const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);
/// A Lease that is overdue by this much has lapsed on any clock that Kubernetes works with.
const SKEW_SECONDS: i64 = 300;

const IN_TALMS_PLACE: &str = "waveguide";

/// As a Lease has it.
pub fn now() -> Option<String> {
    Some(format!("{}.000000Z", Time::now().to_string().trim_end_matches('Z')))
}

/// The seconds since the last renewal, by the wall clock.
pub fn age(lease: &Lease) -> i64 {
    lease.spec.renew_time.as_deref().and_then(Time::parse).map_or(0, |at| Time::now().since(at))
}

/// The host's name, then `place`, then a random word.
pub fn identity(place: &str) -> anyhow::Result<String> {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Ok(format!("{}_{place}_{}", host.trim(), &waveguide_api::digest(crate::access::secret()?)[..10]))
}

/// Whether `other` listened on the address that `own` has now, and so has ended.
pub fn is_predecessor(other: &str, own: &str) -> bool {
    other != own && other.rsplit_once('_').zip(own.rsplit_once('_')).is_some_and(|(theirs, ours)| theirs.0 == ours.0)
}

pub struct Elector {
    client: Client,
    key: Key,
    identity: String,
    /// Whether the identity names an address that this hub listens on.
    has_address: bool,
    /// The Leases of the same name in all namespaces. While another is held, this one is left to lapse.
    namesakes: Option<Arc<Table<Lease>>>,
    /// Until when this hub may decide.
    tenure: watch::Sender<Option<Instant>>,
}

/// The Lease as it was last read or written, and since when it has been so.
type Seen = Option<(Lease, Instant)>;

impl Elector {
    /// For a hub whose identity names the address that it listens on.
    pub fn new(client: &Client, key: Key, identity: String) -> Self {
        Self {
            client: client.clone(),
            key,
            identity,
            has_address: true,
            namesakes: None,
            tenure: watch::Sender::new(None),
        }
    }

    /// For a hub in TALM's place.
    pub fn beside_talm(client: &Client, key: Key, namesakes: Option<Arc<Table<Lease>>>) -> anyhow::Result<Self> {
        Ok(Self { has_address: false, namesakes, ..Self::new(client, key, identity(IN_TALMS_PLACE)?) })
    }

    /// Who holds a Lease of this name elsewhere. Between two hubs of Waveguide's, the first namespace wins.
    fn rival(&self) -> Option<String> {
        let is_rival = |lease: &Arc<Lease>| {
            let holder = &lease.spec.holder_identity;
            let yields =
                lease.key() == self.key || lease.key() > self.key && holder.split('_').any(|it| it == IN_TALMS_PLACE);
            !yields
                && !holder.is_empty()
                && lease.spec.renew_time.is_some()
                && age(lease) <= lease.spec.lease_duration_seconds.into()
        };
        let lease = self.namesakes.as_ref()?.all().into_iter().find(is_rival)?;
        Some(format!("{}, by way of {}", lease.spec.holder_identity, lease.key()))
    }

    pub fn is_held(&self) -> bool {
        self.tenure.borrow().is_some_and(|end| Instant::now() < end)
    }

    pub async fn won(&self) {
        _ = self.tenure.subscribe().wait_for(|end| end.is_some_and(|end| Instant::now() < end)).await;
    }

    /// Also after a lapse that a renewal has ended since, as after a freeze.
    pub async fn lost(&self) {
        let mut tenure = self.tenure.subscribe();
        let mut end = *tenure.borrow_and_update();
        while let Some(until) = end.filter(|until| Instant::now() < *until) {
            tokio::select! {
                biased;
                () = sleep_until(until) => return,
                _ = tenure.changed() => end = (*tenure.borrow_and_update()).filter(|_| Instant::now() < until),
            }
        }
    }

    /// Stands for election, and renews, until it is dropped.
    pub async fn campaign(&self) {
        let (mut seen, mut said, mut is_first) = (None, String::new(), true);
        loop {
            let began = Instant::now();
            let tried = timeout(TENURE / 2, self.try_hold(&mut seen, is_first)).await;
            let news = match tried.unwrap_or_else(|_| Err(kube::Error::Service("no answer".into()))) {
                Ok(holder) => {
                    self.tenure.send_replace((holder == self.identity).then(|| began + TENURE));
                    is_first = false;
                    format!(
                        "the Lease {} is held by {}",
                        self.key,
                        if holder == self.identity { "this hub" } else { &holder }
                    )
                }
                // Another hub has just written it, or created it.
                Err(error) if [409, 422].contains(&rest::code(&error)) => said.clone(),
                Err(error) => format!("cannot use the Lease {}: {}", self.key, rest::describe(&error)),
            };
            match news.starts_with("cannot") {
                _ if news == said => {}
                true => tracing::warn!("{news}"),
                false => tracing::info!("{news}"),
            }
            said = news;
            let is_renewed = *self.tenure.borrow() == Some(began + TENURE);
            sleep(if is_renewed { RENEWAL } else { POLL }).await;
        }
    }

    /// Gives the holder.
    async fn try_hold(&self, seen: &mut Seen, is_first: bool) -> Result<String> {
        if let Some(rival) = self.rival() {
            return Ok(rival);
        }
        // A renewal needs no read. If it fails, the next try begins with one.
        let own = seen.take_if(|(lease, _)| lease.spec.holder_identity == self.identity).map(|(lease, _)| lease);
        let mut lease = match own {
            Some(lease) => lease,
            None => rest::get(&self.client, &self.key).await?.unwrap_or_else(|| Lease::at(&self.key)),
        };
        let (holder, duration) = (lease.spec.holder_identity.clone(), lease.spec.lease_duration_seconds);
        if holder != self.identity {
            // One that was deleted under its holder still counts, as the holder does not know.
            let is_deleted = lease.metadata.resource_version.is_none();
            seen.take_if(|(earlier, _)| !is_deleted && earlier.spec != lease.spec);
            let (last, since) = seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
            let (holder, duration) = if is_deleted {
                (&last.spec.holder_identity, last.spec.lease_duration_seconds)
            } else {
                (&holder, duration)
            };
            let is_free = holder.is_empty()
                || since.elapsed() > Duration::from_secs(duration.into())
                || age(last) > i64::from(duration) + SKEW_SECONDS
                || is_first && self.has_address && is_predecessor(holder, &self.identity);
            if !is_free {
                return Ok(holder.clone());
            }
            (lease.spec.acquire_time, lease.spec.lease_transitions) =
                (now(), lease.spec.lease_transitions.saturating_add(1));
        }
        let lease_duration_seconds = DURATION.as_secs() as u32;
        lease.spec = LeaseSpec {
            holder_identity: self.identity.clone(),
            lease_duration_seconds,
            renew_time: now(),
            ..lease.spec
        };
        // A PUT also creates a Lease, and RBAC can limit that to one name, as it cannot a POST.
        let path = rest::path::<Lease>(&self.key);
        let put = || rest::call::<Lease>(&self.client, http::Method::PUT, &path, &lease);
        let saved = match rest::unless(404, put().await)? {
            Some(saved) => saved,
            None => {
                rest::unless(409, rest::save(&self.client, &Namespace::at(&Key::global(&self.key.namespace))).await)?;
                put().await?
            }
        };
        *seen = Some((saved, Instant::now()));
        Ok(self.identity.clone())
    }

    /// Lets another start at once. Call it once the campaign and the engine have stopped.
    pub async fn resign(&self) {
        self.tenure.send_replace(None);
        let stored = rest::get::<Lease>(&self.client, &self.key).await.ok().flatten();
        if let Some(mut lease) = stored.filter(|lease| lease.spec.holder_identity == self.identity) {
            (lease.spec.holder_identity, lease.spec.lease_duration_seconds) = (String::new(), 1);
            _ = rest::save(&self.client, &lease).await;
        }
    }
}
