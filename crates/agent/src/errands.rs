//! Runs the orders to pre-cache and to back up, in the background. Neither needs a grant, or the hub once it has begun.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use waveguide_api::clip;
use waveguide_api::resources::{Errand, ErrandReport, ErrandState, ObjectId};
use waveguide_api::time::brief;

use crate::kubernetes::Kubernetes;
use crate::{backup, precache};

/// Each report is a write to the hub's store.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// An errand's latest word on how far it is.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<String>>);

impl Progress {
    pub fn set(&self, text: impl Into<String>) {
        *self.0.lock() = text.into();
    }

    pub fn get(&self) -> String {
        self.0.lock().clone()
    }
}

#[derive(Default)]
pub struct Errands {
    pub precache: precache::Settings,
    pub backup: Option<backup::Settings>,
    /// One that is dropped stops.
    running: BTreeMap<String, (Arc<Mutex<ErrandReport>>, DropGuard)>,
    /// Rings when a report has changed.
    pub bell: Arc<Notify>,
}

impl Errands {
    /// Starts those that are new, and stops those that are no longer ordered. `touched` gives a backup's objects.
    pub fn follow(
        &mut self,
        orders: &[Errand],
        cluster: impl Fn() -> Kubernetes,
        touched: impl Fn(&[String]) -> Vec<ObjectId>,
    ) -> Vec<ErrandReport> {
        self.running.retain(|id, _| orders.iter().any(|order| order.id == *id));
        for order in orders {
            if !self.running.contains_key(&order.id) {
                let mut order = order.clone();
                order.backup.iter_mut().for_each(|backup| backup.objects.extend(touched(&backup.policies)));
                self.running.insert(order.id.clone(), self.start(order, cluster()));
            }
        }
        self.running.values().map(|(report, _)| report.lock().clone()).collect()
    }

    fn start(&self, order: Errand, mut cluster: Kubernetes) -> (Arc<Mutex<ErrandReport>>, DropGuard) {
        let report = ErrandReport { id: order.id.clone(), state: ErrandState::Active, message: "it has begun".into() };
        let (report, stop, progress) = (Arc::new(Mutex::new(report)), CancellationToken::new(), Progress::default());
        let (own, bell, settings) = (report.clone(), self.bell.clone(), (self.precache.clone(), self.backup.clone()));
        let tell = move |state, message: &str| {
            let mut report = own.lock();
            if !message.is_empty() && (report.state, report.message.as_str()) != (state, message) {
                (report.state, report.message) = (state, clip(message, 1000).into());
                bell.notify_one();
            }
        };
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move {
            let what = if order.backup.is_some() { "backup" } else { "pre-caching" };
            tracing::info!(rollout = order.rollout, "{what} has begun");
            let work = async {
                match (&order.precache, &order.backup, &settings.1) {
                    (Some(wanted), ..) => precache::run(&order, wanted, &mut cluster, &settings.0, &progress).await,
                    (_, Some(wanted), Some(settings)) => {
                        backup::take(&order, wanted, &mut cluster, settings, &progress).await
                    }
                    _ => Err(anyhow::anyhow!("its agent cannot do that; upgrade the agent")),
                }
            };
            let reporting = async {
                loop {
                    tokio::time::sleep(PROGRESS_INTERVAL).await;
                    tell(ErrandState::Active, &progress.get());
                }
            };
            let (state, message) = tokio::select! {
                result = Box::pin(work) => match result {
                    Ok(message) => (ErrandState::Succeeded, message),
                    Err(error) => (ErrandState::Failed, format!("{error:#}")),
                },
                () = tokio::time::sleep(Duration::from_secs(order.seconds.clamp(0, 1 << 30) as u64)) => {
                    (ErrandState::TimedOut, format!("it did not finish within {}: {}", brief(order.seconds), progress.get()))
                }
                () = stop.cancelled() => (ErrandState::Failed, "it was withdrawn".into()),
                () = reporting => return,
            };
            tracing::info!(rollout = order.rollout, %state, "{what} has ended: {message}");
            if order.precache.is_some() {
                precache::tidy(&order.id, &mut cluster, &settings.0).await;
            }
            tell(state, &message);
        });
        (report, guard)
    }
}
