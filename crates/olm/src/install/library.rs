//! The catalogs and bundles that passes ask for. Pulls run in the background, so a slow registry holds up nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;
use waveguide_api::Time;

use crate::bundle::Manifests;
use crate::catalog::{self, Catalog};
use crate::registry::{Fault, Known, Loaded, Login, Reader, Reason, Registries, Wanted};

const MAX_RETRY_SECONDS: i64 = 120;
const TIDY_SECONDS: i64 = 3600;

pub struct Request {
    pub wanted: Wanted,
    pub logins: Vec<Login>,
    /// Whenever this or the logins change, it is pulled again at once.
    pub generation: i64,
    /// In seconds.
    pub poll: Option<i64>,
}

/// How a pull stands.
pub struct Holding<T> {
    /// The last that could be read.
    pub content: Option<Arc<T>>,
    pub digest: Option<String>,
    /// Of the last attempt.
    pub fault: Option<Fault>,
    /// When the last attempt for this generation ended.
    pub checked: Option<Time>,
}

impl<T> Default for Holding<T> {
    fn default() -> Self {
        Self { content: None, digest: None, fault: None, checked: None }
    }
}

struct Job<T> {
    holding: Holding<T>,
    asked: Option<(i64, Vec<Login>)>,
    running: Option<(oneshot::Receiver<Loaded<T>>, AbortOnDropHandle<()>)>,
    due: Option<Time>,
    failures: u32,
    is_used: bool,
}

/// By the UID of the CatalogSource that asks.
type Jobs<T> = BTreeMap<(String, Wanted), Job<T>>;

pub struct Library {
    shared: Arc<(Registries, Notify)>,
    catalogs: Jobs<Catalog>,
    bundles: Jobs<Manifests>,
    tidy_at: Time,
}

impl<T: Send + 'static> Job<T> {
    fn new() -> Self {
        Self { holding: Holding::default(), asked: None, running: None, due: None, failures: 0, is_used: false }
    }

    fn collect(&mut self, poll: Option<i64>, now: Time) {
        let Some(Ok(Loaded { content, fault })) = self.running.as_mut().map(|(result, _)| result.try_recv()) else {
            return;
        };
        if let Some((digest, content)) = content {
            (self.holding.digest, self.holding.content) = (Some(digest), Some(Arc::new(content)));
        }
        self.failures = if fault.is_some() { self.failures + 1 } else { 0 };
        let retry = fault.as_ref().map(|_| (1 << self.failures.min(10)).min(MAX_RETRY_SECONDS));
        self.due = retry.into_iter().chain(poll).min().map(|seconds| now.plus(seconds));
        (self.running, self.holding.fault, self.holding.checked) = (None, fault, Some(now));
    }

    fn advance(
        &mut self,
        request: Request,
        shared: &Arc<(Registries, Notify)>,
        read: Reader<T>,
        now: Time,
    ) -> Holding<T> {
        let asked = Some((request.generation, request.logins.clone()));
        if self.asked != asked {
            (self.asked, self.running, self.due, self.failures, self.holding.checked) =
                (asked, None, Some(now), 0, None);
        }
        self.collect(request.poll, now);
        if self.due.take_if(|due| *due <= now).is_some() {
            let known = Known { digest: self.holding.digest.clone(), fault: self.holding.fault.clone() };
            let ((send, result), inner, outer) = (oneshot::channel(), shared.clone(), shared.clone());
            let pull = AbortOnDropHandle::new(tokio::spawn(async move {
                inner.0.load(&request.wanted, &request.logins, known, read).await
            }));
            let task = tokio::spawn(async move {
                let crashed =
                    |error: tokio::task::JoinError| Some(Reason::RegistryUnreachable.because(error.to_string()));
                _ = send.send(pull.await.unwrap_or_else(|error| Loaded { content: None, fault: crashed(error) }));
                outer.1.notify_one();
            });
            self.running = Some((result, AbortOnDropHandle::new(task)));
        }
        self.is_used = true;
        let Holding { content, digest, fault, checked } = &self.holding;
        Holding { content: content.clone(), digest: digest.clone(), fault: fault.clone(), checked: *checked }
    }
}

/// Drops the jobs that this pass did not ask for, and gives the time of the next attempt.
fn retain_used<T>(jobs: &mut Jobs<T>) -> Option<Time> {
    jobs.retain(|_, job| std::mem::take(&mut job.is_used));
    jobs.values().filter_map(|job| job.due).min()
}

impl Library {
    pub fn new(registries: Registries) -> Self {
        Self {
            shared: Arc::new((registries, Notify::new())),
            catalogs: Jobs::new(),
            bundles: Jobs::new(),
            tidy_at: Time::now().plus(TIDY_SECONDS),
        }
    }

    pub fn catalog(&mut self, source: &str, request: Request, now: Time) -> Holding<Catalog> {
        let job = self.catalogs.entry((source.into(), request.wanted.clone())).or_insert_with(Job::new);
        job.advance(request, &self.shared, catalog::read, now)
    }

    pub fn bundle(&mut self, source: &str, request: Request, now: Time) -> Holding<Manifests> {
        let job = self.bundles.entry((source.into(), request.wanted.clone())).or_insert_with(Job::new);
        job.advance(request, &self.shared, Manifests::read, now)
    }

    /// Gives the time of the next attempt. After a pass that failed, what it did not get to ask for is kept.
    pub fn end_pass(&mut self, is_whole: bool, now: Time) -> Option<Time> {
        if !is_whole {
            return None;
        }
        let due = [retain_used(&mut self.catalogs), retain_used(&mut self.bundles)].into_iter().flatten().min();
        if self.tidy_at <= now {
            let is_idle = self.catalogs.values().all(|it| it.running.is_none())
                && self.bundles.values().all(|it| it.running.is_none());
            self.shared.0.tidy(self.catalogs.keys().chain(self.bundles.keys()).map(|(_, wanted)| wanted), is_idle);
            self.tidy_at = now.plus(TIDY_SECONDS);
        }
        due
    }

    pub async fn finished(&self) {
        self.shared.1.notified().await;
    }
}
