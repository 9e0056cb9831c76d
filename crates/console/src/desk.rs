//! One credential's connection to the hub, and what it has seen there. Nothing is shared between two credentials, so
//! nobody is shown what only another may read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::Method;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use waveguide_api::resources::{ManagedCluster, NodeConfig};
use waveguide_api::{Object, Time};
use waveguide_client::rights::Rights;
use waveguide_client::{Cache, Hub, explain, notes, rest, view};
use waveguide_hub::audit;
use waveguide_nodeconfig::Layers;

use crate::job::{Job, Reading, Shelf, aside};
use crate::map::Point;
use crate::particulars::Particulars;
use crate::snapshot::Snapshot;

const BEAT: Duration = Duration::from_secs(2);
/// A hub that takes longer to answer counts as lost.
pub const PATIENCE: Duration = Duration::from_secs(5);
const BEATS_PER_RIGHTS: u32 = 30;
/// Between snapshots: at least, and at most. Waits and windows change with the time alone.
const RESTS: [Duration; 2] = [Duration::from_millis(150), Duration::from_secs(5)];
/// Without a visit for this long, snapshots come at the slower pace.
const UNWATCHED: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub enum Trouble {
    Lost(String),
    /// The Kubernetes store answers, and no hub does.
    Stopped,
    Refused(String),
}

pub struct Desk {
    /// For writes, and for what they rest on.
    pub hub: Hub,
    pub cached: Hub,
    pub layouts: Shelf<Job<Vec<Point>>>,
    pub targets: Shelf<Reading<Particulars>>,
    pub audits: Shelf<Reading<audit::Page>>,
    latest: watch::Sender<Arc<Snapshot>>,
    rights: Mutex<Rights>,
    trouble: Mutex<Option<(Time, Trouble)>>,
    /// Only for a credential that may change them.
    layers: Mutex<Option<Arc<Layers>>>,
    visited: Mutex<Instant>,
    /// Rises with everything that a page may show.
    version: AtomicU64,
    bell: Arc<Notify>,
}

/// Any credential that can use the console may ask this, on any store.
async fn ping(hub: &Hub) -> Option<Trouble> {
    let path = ManagedCluster::path("", "") + "?limit=1";
    match tokio::time::timeout(PATIENCE, rest::text(&hub.client, Method::GET, &path, &())).await {
        Err(_) => Some(Trouble::Lost(format!("no answer within {} seconds", PATIENCE.as_secs()))),
        Ok(Err(error)) if [401, 403].contains(&rest::code(&error)) => Some(Trouble::Refused(rest::describe(&error))),
        Ok(Err(error)) => Some(Trouble::Lost(rest::describe(&error))),
        Ok(Ok(_)) if hub.info.is_embedded() || hub.info.is_ocm() || hub.is_running().await => None,
        Ok(Ok(_)) => Some(Trouble::Stopped),
    }
}

impl Desk {
    pub async fn open(config: kube::Config) -> Result<Arc<Self>> {
        let (hub, cache) = (Hub::reach(config).await?, Arc::<Cache>::default());
        let (bell, cached) = (cache.bell.clone(), Hub { cache: Some(cache), ..hub.clone() });
        let own = cached.clone();
        let first = aside(async move || Snapshot::take(&own, None).await).await??;
        let desk = Arc::new(Self {
            rights: notes::collect(Rights::of(&cached)).await.0?.into(),
            hub,
            cached,
            layouts: Shelf::default(),
            targets: Shelf::default(),
            audits: Shelf::default(),
            latest: watch::Sender::new(Arc::new(first)),
            trouble: Mutex::default(),
            layers: Mutex::default(),
            visited: Instant::now().into(),
            // A page from an earlier console must not pass for a current one.
            version: (Time::now().0.unsigned_abs() * 1000).into(),
            bell: bell.clone(),
        });
        desk.renew_layers().await;
        tokio::spawn(follow(Arc::downgrade(&desk), bell));
        tokio::spawn(listen(Arc::downgrade(&desk)));
        Ok(desk)
    }

    pub fn visit(&self) -> (u64, Arc<Snapshot>) {
        *self.visited.lock() = Instant::now();
        (self.version.load(Ordering::Acquire), self.latest.borrow().clone())
    }

    pub fn unvisited(&self) -> Duration {
        self.visited.lock().elapsed()
    }

    /// Makes open pages load anew.
    pub fn touch(&self) {
        self.version.fetch_add(1, Ordering::Release);
    }

    /// Waits a little for a snapshot that should have a write which has just been made.
    pub async fn settle(&self) {
        tokio::time::sleep(Duration::from_millis(30)).await;
        let (since, mut latest) = (Instant::now(), self.latest.subscribe());
        self.bell.notify_one();
        _ = tokio::time::timeout(Duration::from_secs(2), latest.wait_for(|it| it.began >= since)).await;
    }

    pub fn rights(&self) -> Rights {
        self.rights.lock().clone()
    }

    /// With when it began.
    pub fn trouble(&self) -> Option<(Time, Trouble)> {
        self.trouble.lock().clone()
    }

    pub fn refusal(&self) -> Option<String> {
        if let Some((_, Trouble::Refused(why))) = self.trouble() { Some(why) } else { None }
    }

    pub fn loss(&self) -> Option<String> {
        if let Some((_, Trouble::Lost(why))) = self.trouble() { Some(why) } else { None }
    }

    /// Returns once the hub is lost.
    pub async fn lost(&self) {
        while self.loss().is_none() {
            tokio::time::sleep(RESTS[0]).await;
        }
    }

    /// For a read that no snapshot covers.
    pub async fn ask<T>(&self, question: impl Future<Output = kube::Result<T>>) -> Result<T> {
        anyhow::ensure!(self.loss().is_none(), "the hub cannot be reached");
        Ok(tokio::time::timeout(PATIENCE, question).await.ok().context("the hub does not answer")??)
    }

    /// They are no part of a snapshot, as a viewer may not read them.
    pub async fn layers(&self) -> Result<Arc<Layers>> {
        let kept = self.layers.lock().clone();
        if let Some(layers) = kept { Ok(layers) } else { self.read_layers().await }
    }

    async fn read_layers(&self) -> Result<Arc<Layers>> {
        let objects = view::load::<NodeConfig>(&self.cached, None).await?;
        let earlier = self.layers.lock().clone().unwrap_or_default();
        Ok(Arc::new(earlier.renewed(objects.into_values())))
    }

    async fn renew_layers(&self) {
        let is_kept = self.rights().may_write::<NodeConfig>() && !self.hub.info.is_ocm();
        let layers = if is_kept { self.read_layers().await.ok() } else { None };
        *self.layers.lock() = layers;
    }
}

/// Takes a snapshot after each change, and spends at most a third of the time on that.
async fn follow(desk: Weak<Desk>, bell: Arc<Notify>) {
    loop {
        _ = tokio::time::timeout(RESTS[1], bell.notified()).await;
        let (began, Some(own)) = (Instant::now(), desk.upgrade()) else { return };
        let renewed = aside(async move || {
            let earlier = own.latest.borrow().clone();
            let taken = Snapshot::take(&own.cached, Some(&earlier)).await;
            own.renew_layers().await;
            match taken {
                Ok(new) => _ = own.latest.send_replace(Arc::new(new)),
                Err(error) => *earlier.fault.lock() = Some(explain(&error)),
            }
            own.touch();
        });
        _ = renewed.await;
        tokio::time::sleep(RESTS[0].max(began.elapsed() * 2)).await;
        while desk.upgrade().is_some_and(|it| it.unvisited() > UNWATCHED) && began.elapsed() < RESTS[1] {
            tokio::time::sleep(RESTS[0]).await;
        }
    }
}

/// A watch on a hub that has frozen, or on a credential that was revoked, may stay silent for minutes.
async fn listen(desk: Weak<Desk>) {
    for beat in 1.. {
        tokio::time::sleep(BEAT).await;
        let Some(desk) = desk.upgrade() else { return };
        let (found, known) = (ping(&desk.hub).await, desk.trouble());
        if found.as_ref() != known.as_ref().map(|(_, trouble)| trouble) {
            *desk.trouble.lock() = found.clone().map(|trouble| (known.map_or_else(Time::now, |it| it.0), trouble));
            desk.touch();
        }
        if beat % BEATS_PER_RIGHTS == 0
            && found.is_none()
            && let Ok((Ok(rights), _)) = tokio::time::timeout(PATIENCE, notes::collect(Rights::of(&desk.cached))).await
        {
            *desk.rights.lock() = rights;
        }
    }
}
