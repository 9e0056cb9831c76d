//! What keeps a cluster from a path, and when a leg is done.

use waveguide_api::release::{Minor, Version, parse};
use waveguide_api::resources::{Blocker, Leg, Obstacle, Platform, Pool};

/// What the rollout itself will see to.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub acknowledge: &'a [String],
    /// Whether a policy may upgrade the package before the cluster enters that minor. No name stands for any package.
    pub is_moved: &'a dyn Fn(&str, Minor) -> bool,
}

impl Terms<'_> {
    pub const NONE: Self = Self { acknowledge: &[], is_moved: &|_, _| false };
}

/// For these hops, from where the cluster stands.
pub fn blockers(platform: &Platform, hops: &[Version], terms: Terms) -> Vec<Blocker> {
    let (mut all, now) = (unrest(platform), Minor::parse(&platform.version));
    let mut minors = Vec::from_iter(hops.iter().filter(|hop| Some(Minor::of(hop)) > now));
    minors.dedup_by_key(|hop| Minor::of(hop));
    let Some(next) = minors.first().map(|hop| Minor::of(hop)) else { return all };

    for gate in platform.gates.iter().filter(|gate| !terms.acknowledge.contains(gate)) {
        let message = format!("the admin gate {gate} is not acknowledged; read it, then list it under acknowledge");
        all.push(Obstacle::MissingAcknowledgement.because(message));
    }
    let mut has_operator_cause = false;
    for it in &platform.ceilings {
        let max = Minor::parse(&it.max).filter(|_| !it.max.contains(','));
        let is_above = |hop: &&&Version| max < Some(Minor::of(hop));
        has_operator_cause |= max < Some(next);
        if let Some(hop) = minors.iter().find(is_above).filter(|hop| !(terms.is_moved)(&it.package, Minor::of(hop))) {
            all.push(Obstacle::IncompatibleOperator.because(format!(
                "the operator {} has olm.maxOpenShiftVersion {:?}, which does not allow {}.{}; upgrade it first, or \
                 with a policy under between",
                it.csv, it.max, hop.major, hop.minor
            )));
        }
    }
    let skew = skew(platform, &minors);
    has_operator_cause |=
        skew.is_some() || platform.left_paused().next().is_some() && lag(platform, next) > next.skew();
    all.extend(skew);
    if let Some(message) = &platform.not_upgradeable {
        let known = usize::from(!platform.gates.is_empty()) + usize::from(has_operator_cause);
        let is_explained = known >= count_causes(message) || (terms.is_moved)("", next);
        let causes =
            platform.objections.iter().chain((!is_explained && platform.objections.is_empty()).then_some(message));
        all.extend(causes.map(|cause| Obstacle::NotUpgradeable.because(format!("it has Upgradeable=False: {cause}"))));
    }
    all
}

/// The cluster counts all its operators as one cause, and lists several like `multiple reasons: A,B`.
fn count_causes(not_upgradeable: &str) -> usize {
    let listed = not_upgradeable.split_once("multiple reasons: ").and_then(|(_, rest)| rest.split(' ').next());
    listed
        .map_or(1, |names| names.split(',').count())
        .max(1 + usize::from(not_upgradeable.starts_with("MultipleReasons")))
}

/// What to say of an update that the cluster has been asked for, and has not begun.
pub fn pending(platform: &Platform) -> Option<String> {
    platform.has_pending_update().then(|| {
        format!(
            "its ClusterVersion asks for {}, which it has not accepted and may begin at any time; remove spec.desiredUpdate there to call that off",
            platform.desired
        )
    })
}

/// What holds up any hop.
fn unrest(platform: &Platform) -> Vec<Blocker> {
    let mut all = Vec::new();
    if !platform.error.is_empty() {
        all.push(Obstacle::Unchecked.because(&platform.error));
    } else if !platform.running.is_empty() {
        all.push(Obstacle::ClusterBusy.because(format!("its update to {} has not finished", platform.running)));
    } else if platform.is_stale {
        all.push(Obstacle::ClusterBusy.because("its ClusterVersion's status is behind its spec"));
    }
    for Pool { name, degraded, is_paused, is_required, is_done, .. } in &platform.pools {
        all.extend(match degraded {
            Some(why) => Some(Obstacle::DegradedPool.because(format!("its pool {name} is degraded: {why}"))),
            None if *is_paused && *is_required => {
                Some(Obstacle::NotUpgradeable.because(format!("its pool {name} is paused; unpause it")))
            }
            None => (!is_paused && !is_done)
                .then(|| Obstacle::ClusterBusy.because(format!("its pool {name} is not updated yet"))),
        });
    }
    all
}

/// By how many minors the oldest kubelet would trail this one.
pub fn lag(platform: &Platform, minor: Minor) -> u64 {
    let of_pools = platform.left_paused().filter_map(|pool| Minor::parse(&pool.paused_at));
    let known = of_pools.chain(Minor::of_kubelet(&platform.kubelet)).chain(Minor::parse(&platform.version));
    known.min().map_or(0, |oldest| minor.0.saturating_sub(oldest.0))
}

/// Pools that Waveguide paused can catch up between hops. Those that somebody else paused stay behind all the way.
fn skew(platform: &Platform, minors: &[&Version]) -> Option<Blocker> {
    let stuck = platform.paused_by_others().next();
    let checked = if stuck.is_some() { minors.len() } else { usize::from(platform.left_paused().next().is_none()) };
    let hop = minors[..checked].iter().find(|hop| lag(platform, Minor::of(hop)) > Minor::of(hop).skew())?;
    let cure = stuck
        .map_or(format!("update those that run {}", platform.kubelet), |it| format!("unpause its pool {}", it.name));
    let (lag, major, minor) = (lag(platform, Minor::of(hop)), hop.major, hop.minor);
    Some(Obstacle::VersionSkew.because(format!("its kubelets would trail {major}.{minor} by {lag} minors; {cure}")))
}

/// What the cluster is doing about a leg. `None` once that is done, with every pool that is not paused.
pub fn unfinished(platform: &Platform, leg: &Leg) -> Option<String> {
    let news = if platform.news.is_empty() { String::new() } else { format!(": {}", platform.news) };
    match leg.to.as_ref().map(|to| &to.version) {
        _ if !platform.error.is_empty() => return Some(platform.error.clone()),
        Some(to) if platform.running == *to => return Some(format!("it is updating to {to}{news}")),
        Some(_) if !platform.running.is_empty() => {
            return Some(format!("somebody else has it updating to {}{news}", platform.running));
        }
        // Somebody may have taken it further.
        Some(to) if parse(&platform.version).ok() >= parse(to).ok() && !platform.is_stale => {}
        Some(to) if platform.desired == *to => return Some(format!("it has not accepted {to} yet{news}")),
        Some(to) => {
            let why = to.parse().ok().and_then(|hop| objection(platform, &hop));
            return Some(format!(
                "it has not been asked for {to} yet{}",
                why.map_or(String::new(), |it| format!(": {it}"))
            ));
        }
        None if let Some(pool) = platform.left_paused().next() => {
            return Some(format!("its pool {} is still paused", pool.name));
        }
        None => {}
    }
    let pool = platform.pools.iter().find(|pool| !pool.is_paused && !pool.is_done)?;
    let degraded = pool.degraded.as_ref().map(|why| format!(", and is degraded: {why}")).unwrap_or_default();
    Some(format!("its pool {} has updated {} of {} machines{degraded}", pool.name, pool.updated, pool.machines))
}

/// Why the hop may not be asked for at this instant.
pub(super) fn objection(platform: &Platform, hop: &Version) -> Option<String> {
    let is_minor = Some(Minor::of(hop)) > Minor::parse(&platform.version);
    let refusal =
        platform.not_upgradeable.as_ref().filter(|_| is_minor).map(|why| format!("it has Upgradeable=False: {why}"));
    let first = blockers(platform, std::slice::from_ref(hop), Terms::NONE).into_iter().next();
    first.map(|blocker| blocker.message).or(refusal)
}
