//! Keeps the graphs and settings that decisions ask for up to date, in the background.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use waveguide_api::Time;
use waveguide_planner::sources::{Fetched, Source, Wants};

use super::{Backend, Engine};

/// The seconds after which an update service is asked again, and anything else or what has failed.
const LIFETIMES: [i64; 2] = [30, 3];
/// What nothing has asked for in this long is forgotten, and so never used when it is old.
const UNUSED: Duration = Duration::from_secs(30);
/// Clusters name their own update services, so their number needs a limit.
const MAX_SOURCES: usize = 1000;
const AT_ONCE: usize = 16;

type Answer = (Source, Fetched);

pub struct Fetcher {
    /// When each was last asked for, and whether it is being fetched.
    wanted: BTreeMap<Source, (Instant, bool)>,
    answers: (mpsc::UnboundedSender<Answer>, mpsc::UnboundedReceiver<Answer>),
}

impl Default for Fetcher {
    fn default() -> Self {
        Self { wanted: BTreeMap::new(), answers: mpsc::unbounded_channel() }
    }
}

impl<B: Backend> Engine<B> {
    /// Says whether there was any.
    pub(super) fn take_fetched(&mut self) -> bool {
        let (fetcher, sources, mut has_news) = (&mut self.fetcher, &mut self.view.estate.sources, false);
        while let Ok((source, fetched)) = fetcher.answers.1.try_recv() {
            fetcher.wanted.entry(source.clone()).and_modify(|entry| *entry = (Instant::now(), false));
            sources.insert(source, fetched);
            has_news = true;
        }
        fetcher.wanted.retain(|_, (at, is_running)| *is_running || at.elapsed() < UNUSED);
        sources.retain(|source, _| fetcher.wanted.contains_key(source));
        has_news
    }

    pub(super) fn fetch(&mut self, wants: Wants) {
        let (now, mut running) = (Time::now(), self.fetcher.wanted.values().filter(|it| it.1).count());
        for (source, after) in wants {
            if self.fetcher.wanted.len() >= MAX_SOURCES && !self.fetcher.wanted.contains_key(&source) {
                continue;
            }
            let due = self.view.estate.sources.get(&source).map_or(now, |Fetched { at, result }| {
                let is_lasting = result.is_ok() && matches!(source, Source::Service { .. });
                if *at <= after { after.plus(1) } else { at.plus(LIFETIMES[usize::from(!is_lasting)]) }
            });
            let entry = self.fetcher.wanted.entry(source.clone()).or_insert((Instant::now(), false));
            entry.0 = Instant::now();
            if due > now {
                self.wake_in(due.from_now());
            } else if running < AT_ONCE && !std::mem::replace(&mut entry.1, true) {
                running += 1;
                let (client, answers, bell) =
                    (self.client.clone(), self.fetcher.answers.0.clone(), self.shared.tables.bell.clone());
                tokio::spawn(self.shared.stop.clone().run_until_cancelled_owned(async move {
                    let fetched = crate::sources::fetch(&source, Some(&client)).await;
                    _ = answers.send((source, fetched));
                    bell.notify_one();
                }));
            }
        }
    }
}
