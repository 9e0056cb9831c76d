//! Work that may take longer than a page should. The page says so, and fills in when the work is done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use waveguide_client::{explain, notes};

use crate::desk::Desk;

/// How long after its start a page waits for a job.
const GRACE: Duration = Duration::from_millis(60);
/// How long a reading stands in for a later one that is still under way.
const STANDS: Duration = Duration::from_secs(15);
const SHELF_LENGTH: usize = 12;

/// Runs work that computes much, or is not `Send`, on a thread of its own. It goes on if the caller goes away.
pub fn aside<T: Send + 'static, F: Future<Output = T>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(Box::pin(work())))
}

pub struct Done<T> {
    pub result: Result<T, String>,
    pub notes: Vec<String>,
}

pub struct Job<T> {
    pub began: Instant,
    done: Arc<SetOnce<Done<T>>>,
}

impl<T: Send + Sync + 'static> Job<T> {
    pub fn start<F: Future<Output = Result<T>>>(
        desk: &Arc<Desk>,
        work: impl FnOnce(Arc<Desk>) -> F + Send + 'static,
    ) -> Self {
        let (job, desk, own) = (Self { began: Instant::now(), done: Arc::default() }, desk.clone(), desk.clone());
        let done = job.done.clone();
        tokio::spawn(aside(|| notes::collect(work(own))).map(move |ended| {
            let (result, notes) = ended.unwrap_or_else(|fault| (Err(fault.into()), Vec::new()));
            _ = done.set(Done { result: result.map_err(|error| explain(&error)), notes });
            desk.touch();
        }));
        job
    }

    /// `None` while it runs.
    pub fn result(&self) -> Option<&Result<T, String>> {
        self.done.get().map(|it| &it.result)
    }

    pub async fn wait(&self) -> &Done<T> {
        self.done.wait().await
    }

    pub async fn peek(&self) -> Option<&Done<T>> {
        tokio::time::timeout_at((self.began + GRACE).into(), self.done.wait()).await.ok()
    }
}

/// What a page reads from the hub itself, as no snapshot has it. A busy hub does not keep the page waiting.
pub struct Reading<T>(Mutex<Readings<T>>);

/// The newest, and the one before.
type Readings<T> = (Arc<Job<T>>, Option<Arc<Job<T>>>);

impl<T: Send + Sync + 'static> Shelf<Reading<T>> {
    /// The latest that is done. Another starts if the last began before `since`.
    pub async fn read(&self, name: &str, since: Instant, start: impl Fn() -> Job<T>) -> Option<Arc<Job<T>>> {
        let reading = self.get_or_put(name, || Reading((start().into(), None).into()));
        let (newest, earlier) = {
            let mut both = reading.0.lock();
            if both.0.done.initialized() && both.0.began < since {
                both.1 = Some(std::mem::replace(&mut both.0, start().into()));
            }
            both.clone()
        };
        if newest.peek().await.is_some() { Some(newest) } else { earlier.filter(|it| it.began.elapsed() < STANDS) }
    }
}

/// The last few things of a kind, by name.
pub struct Shelf<T>(Mutex<VecDeque<(String, Arc<T>)>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.lock().iter().find(|(own, _)| own == name).map(|(_, thing)| thing.clone())
    }

    pub fn get_or_put(&self, name: &str, make: impl FnOnce() -> T) -> Arc<T> {
        let thing = self.take(name).unwrap_or_else(|| Arc::new(make()));
        self.put(name, thing.clone());
        thing
    }

    pub fn put(&self, name: &str, thing: Arc<T>) {
        let mut all = self.0.lock();
        all.push_front((name.into(), thing));
        all.truncate(SHELF_LENGTH);
    }

    /// Gives its name.
    pub fn add(&self, thing: T) -> Result<String> {
        let name = waveguide_api::digest(waveguide_hub::access::secret()?)[..12].to_owned();
        self.put(&name, Arc::new(thing));
        Ok(name)
    }

    /// Of two who confirm the same thing, one gets it.
    pub fn take(&self, name: &str) -> Option<Arc<T>> {
        let mut all = self.0.lock();
        let at = all.iter().position(|(own, _)| own == name)?;
        all.remove(at).map(|(_, thing)| thing)
    }
}
