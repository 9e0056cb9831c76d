//! The path from one version to another: fewest hops, and among those the highest version at each hop in turn.

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::release::{Minor, Version};
use waveguide_api::resources::{Blocker, Obstacle, UpdateOffer};

use super::Graph;

/// What is known of one cluster's risks.
#[derive(Clone, Copy, Default)]
pub struct Exposure<'a> {
    pub accepted: &'a [String],
    /// Those that the cluster has found not to apply to it.
    pub cleared: &'a [String],
    /// The version that it runs, and the hops that its own update service offers from there.
    pub offers: Option<(&'a Version, &'a [UpdateOffer])>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotInChannel(Version),
    Downgrade,
    NoPath,
    /// The best path if all were accepted, and the risks of it that are not.
    Risks(Vec<Version>, Vec<String>),
}

impl Refusal {
    /// `graph` says which graph it is.
    pub fn explain(&self, from: &Version, to: &Version, graph: &str) -> Blocker {
        match self {
            Self::NotInChannel(version) => Obstacle::VersionNotInChannel
                .because(format!("{version} is not in {graph}; choose a channel that holds both {from} and {to}")),
            Self::Downgrade => {
                Obstacle::Downgrade.because(format!("{to} is older than {from}, and no update goes back"))
            }
            Self::NoPath => Obstacle::NoPath.because(format!("no path leads from {from} to {to} in {graph}")),
            Self::Risks(hops, risks) => Obstacle::UnacceptedRisk.because(format!(
                "every path from {from} to {to} runs a risk that is not accepted; the shortest, by {}, needs {}",
                crate::some(hops.iter().map(ToString::to_string)),
                risks.join(", ")
            )),
        }
    }
}

/// What such an update is called.
pub fn kind(from: &Version, to: &Version) -> &'static str {
    match Minor::of(to).0.saturating_sub(Minor::of(from).0) {
        0 if from == to => "none",
        0 => "z-stream",
        1 => "y-stream",
        2 if Minor::of(from).is_even() => "EUS-to-EUS",
        _ => "multi-minor",
    }
}

impl Graph {
    /// The risks of a hop that are neither accepted nor cleared. `None` if the graph or the cluster has no such hop.
    pub fn open_risks(&self, from: &Version, to: &Version, exposure: Exposure) -> Option<BTreeSet<String>> {
        let stated = self.risks(from, to)?.iter();
        let open = stated.filter(|risk| risk.rule() == Some("Always") || !exposure.cleared.contains(&risk.name));
        let mut open = BTreeSet::from_iter(open.map(|risk| risk.name.clone()));
        if let Some((_, offers)) = exposure.offers.filter(|(running, _)| *running == from) {
            let to = to.to_string();
            open.extend(offers.iter().find(|offer| offer.version == to)?.risks.iter().cloned());
        }
        open.retain(|name| !exposure.accepted.contains(name));
        Some(open)
    }

    /// The hops, without `from`.
    pub fn path(&self, from: &Version, to: &Version, exposure: Exposure) -> Result<Vec<Version>, Refusal> {
        if let Some(stranger) = [from, to].into_iter().find(|version| !self.releases.contains_key(version)) {
            return Err(Refusal::NotInChannel(stranger.clone()));
        } else if to < from {
            return Err(Refusal::Downgrade);
        }
        let open = |from: &Version, to: &Version| self.open_risks(from, to, exposure);
        if let Some(hops) = self.shortest(from, to, |from, to| open(from, to).is_some_and(|risks| risks.is_empty())) {
            return Ok(hops);
        }
        let hops = self.shortest(from, to, |from, to| open(from, to).is_some()).ok_or(Refusal::NoPath)?;
        let risks = [from].into_iter().chain(&hops).zip(&hops).filter_map(|(from, to)| open(from, to)).flatten();
        let risks = Vec::from_iter(BTreeSet::from_iter(risks));
        Err(Refusal::Risks(hops, risks))
    }

    /// Every hop leads upwards, so one pass from the top finds each version's distance and its best next hop.
    fn shortest(
        &self,
        from: &Version,
        to: &Version,
        is_usable: impl Fn(&Version, &Version) -> bool,
    ) -> Option<Vec<Version>> {
        let mut best = BTreeMap::from([(to, (0, to))]);
        for (version, targets) in self.edges.range(from..to).rev() {
            let mut ways = Vec::from_iter(targets.keys().rev().filter_map(|next| Some((best.get(next)?.0 + 1, next))));
            ways.sort_by_key(|(distance, _)| *distance);
            best.extend(ways.into_iter().find(|(_, next)| is_usable(version, next)).map(|way| (version, way)));
        }
        let (mut hops, mut at) = (Vec::new(), from);
        while at != to {
            at = best.get(at)?.1;
            hops.push(at.clone());
        }
        Some(hops)
    }
}
