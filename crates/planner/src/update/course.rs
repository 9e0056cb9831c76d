//! One cluster's way to the version of a Rollout: its path, what holds it, and its next leg.
//!
//! A path is planned once and then kept, as its releases are the ones that were mirrored and pre-cached. A hop that
//! has gone from the graph thus holds the cluster until the Rollout is retried.

use waveguide_api::release::{self, Minor, Version};
use waveguide_api::resources::*;
use waveguide_api::{Object, Time, clip};
use waveguide_policy::updates::{Terms, blockers, lag, pending};

use super::{Exposure, Graph, Refusal};
use crate::Estate;
use crate::sources::Source;

pub const DEFAULT_UPSTREAM: &str = "https://api.openshift.com/api/upgrades_info/v1/graph";
const MAX_BLOCKERS: usize = 5;

/// Where the cluster's graph comes from. `None` if neither it nor the step has a channel.
pub fn source(rollout: &Rollout, platform: &Platform) -> Option<Source> {
    let wanted = rollout.update()?;
    if let Some(graph) = &wanted.graph {
        return Some(Source::Graph(graph.key_in(rollout.ns()), graph.key.clone()));
    }
    let first = |all: [&str; 3]| all.into_iter().find(|it| !it.is_empty()).map(String::from);
    Some(Source::Service {
        upstream: first([&wanted.upstream, &platform.upstream, DEFAULT_UPSTREAM])?,
        channel: first([&wanted.channel, &platform.channel, ""])?,
        architecture: first([&platform.architecture, "amd64", ""])?,
    })
}

/// Whether the workers are paused for a hop from this version.
pub(super) fn pauses(wanted: &WantedVersion, from: &Version) -> bool {
    let now = Minor::of(from);
    let is_eus = now.is_even() && Minor::parse(&wanted.version).is_some_and(|last| last.0 >= now.0 + 2);
    wanted.pause_workers.unwrap_or(is_eus || wanted.workers == Some(Workers::Later))
}

pub struct Course<'a> {
    pub rollout: &'a Rollout,
    pub wanted: &'a WantedVersion,
    pub platform: &'a Platform,
    pub estate: &'a Estate,
    /// The pinned step that the cluster is at.
    pub step: usize,
}

impl<'a> Course<'a> {
    /// Whether the cluster is at the version, or on its way to the next one of its path, and so needs no graph.
    pub fn is_decided(&self, earlier: &UpdateWork) -> bool {
        match &*self.platform.running {
            "" => self.platform.version == self.wanted.version,
            running => self.ahead(earlier).and_then(<[_]>::first).is_some_and(|next| next == running),
        }
    }

    /// When the graph was fetched. `None` until it has been.
    pub fn graph_time(&self) -> Option<Time> {
        match source(self.rollout, self.platform) {
            Some(source) => self.estate.sources.get(&source).map(|fetched| fetched.at),
            None => Some(Time(i64::MAX)),
        }
    }

    fn graph(&self) -> Result<(&'a Graph, Source), Blocker> {
        let no_channel = || Obstacle::Unchecked.because("it has no channel; name one in the step");
        let source = source(self.rollout, self.platform).ok_or_else(no_channel)?;
        let fetched = self.estate.sources.get(&source).ok_or("it has not been fetched yet".into());
        match fetched.and_then(|fetched| fetched.graph().map_err(|miss| miss.to_string())) {
            Ok(graph) => Ok((graph, source)),
            Err(why) => Err(Obstacle::Unchecked.because(format!("cannot read the graph in {source}: {why}"))),
        }
    }

    /// The hops of the kept path that are still to come. `None` if the cluster is not on it.
    fn ahead<'w>(&self, work: &'w UpdateWork) -> Option<&'w [String]> {
        work.path.iter().position(|it| *it == self.platform.version).map(|at| &work.path[at + 1..])
    }

    /// The images of the hops that are still to come.
    pub fn releases(&self, work: &UpdateWork) -> Vec<Release> {
        let release = |version: &String| {
            let image = self.graph().ok()?.0.image(&version.parse().ok()?)?;
            Some(Release { version: version.clone(), image: image.into() })
        };
        self.ahead(work).into_iter().flatten().filter_map(release).collect()
    }

    /// Plans the path unless there is one, and checks all that is left of it.
    pub fn check(&self, earlier: &UpdateWork) -> UpdateWork {
        let paused = self.platform.left_paused().map(|pool| pool.name.clone()).collect();
        let mut work = UpdateWork { paused, blockers: Vec::new(), ..earlier.clone() };
        if self.is_decided(earlier) {
            work.path = if self.ahead(earlier).is_some() { work.path } else { vec![self.platform.version.clone()] };
            work.blockers.extend(pending(self.platform).map(|why| Obstacle::ClusterBusy.because(why)));
            return work;
        }
        let routed = self.route(&mut work);
        let hops = Vec::from_iter(self.ahead(&work).into_iter().flatten().filter_map(|it| it.parse().ok()));
        let is_moved = |package: &str, minor| self.is_moved(package, minor);
        let own = blockers(self.platform, &hops, Terms { acknowledge: &self.wanted.acknowledge, is_moved: &is_moved });
        let all = routed.err().into_iter().chain(own).take(MAX_BLOCKERS);
        work.blockers = all.map(|it| it.reason.because(clip(&it.message, 500))).collect();
        work
    }

    fn is_moved(&self, package: &str, before: Minor) -> bool {
        let now = Minor::parse(&self.platform.version);
        let mut parts = self.rollout.status.pinned.iter().skip(self.step).filter_map(|it| it.part.as_ref());
        parts.any(|part| {
            Minor::parse(&part.minor).is_some_and(|at| Some(at) >= now && at < before)
                && part.moves.iter().any(|it| it == "*" || it == package || package.is_empty())
        })
    }

    fn route(&self, work: &mut UpdateWork) -> Result<(), Blocker> {
        let (platform, wanted, retries) = (self.platform, self.wanted, self.rollout.status.retries);
        let unknown = |_| Obstacle::Unchecked.because("it has not completed any version yet");
        let (from, to) =
            (release::parse(&platform.version).map_err(unknown)?, release::parse(&wanted.version).map_err(unknown)?);
        if to < from {
            return Err(Refusal::Downgrade.explain(&from, &to, ""));
        }
        let (graph, source) = self.graph()?;
        // What the cluster says of another channel, or of another service, says nothing of this one.
        let is_same = |stated: &String, own: &String| stated.is_empty() || stated == own;
        let is_heeded = is_same(&wanted.channel, &platform.channel) && is_same(&wanted.upstream, &platform.upstream);
        let offers = platform.offers.as_deref().filter(|_| is_heeded && !platform.is_stale);
        let exposure = Exposure {
            accepted: &wanted.accept_risks,
            cleared: &platform.cleared,
            offers: offers.map(|it| (&from, it)),
        };
        let best = || graph.path(&from, &to, exposure);

        let Some(ahead) = self.ahead(work).filter(|_| work.attempt >= retries) else {
            (work.attempt, work.path) = (retries, Vec::new());
            let hops = best().map_err(|refusal| refusal.explain(&from, &to, &source.to_string()))?;
            work.path = [&from].into_iter().chain(&hops).map(ToString::to_string).collect();
            return Ok(());
        };
        let hops = Vec::from_iter(ahead.iter().filter_map(|it| it.parse::<Version>().ok()));
        for (from, to) in [&from].into_iter().chain(&hops).zip(&hops) {
            let blocker = match graph.open_risks(from, to, exposure) {
                Some(risks) if risks.is_empty() => continue,
                Some(risks) => Obstacle::UnacceptedRisk.because(format!(
                    "the hop from {from} to {to} now runs a risk that is not accepted: {}",
                    crate::some(risks)
                )),
                None if graph.risks(from, to).is_some() => Obstacle::EdgeWithdrawn
                    .because(format!("the cluster's own update service no longer offers the hop from {from} to {to}")),
                None => Obstacle::EdgeWithdrawn.because(format!("the hop from {from} to {to} has gone from {source}")),
            };
            let other = best().map_or("there is no other path".into(), |hops| {
                let hops = crate::some(hops.iter().map(ToString::to_string));
                format!("`waveguide rollout retry {}` takes the path by {hops}", self.rollout.name())
            });
            return Err(blocker.reason.because(format!("{}; {other}", blocker.message)));
        }
        Ok(())
    }

    /// For work that was just checked, and that nothing holds.
    pub fn leg(&self, work: &UpdateWork) -> Leg {
        let Some(next) = self.ahead(work).and_then(<[_]>::first) else { return Leg::default() };
        let (is_paused, minor) = (!work.paused.is_empty(), Minor::parse(next));
        // The workers must catch up before they would trail too far.
        if is_paused && self.platform.running.is_empty() && minor.is_some_and(|it| lag(self.platform, it) > it.skew()) {
            return Leg::default();
        }
        let to = self.releases(work).into_iter().find(|release| release.version == *next);
        Leg {
            to: Some(to.unwrap_or(Release { version: next.clone(), image: String::new() })),
            pause: is_paused || self.platform.version.parse().is_ok_and(|from| pauses(self.wanted, &from)),
        }
    }
}
