//! A `clusterVersion` step as the steps that a Rollout pins: hops up to each minor that has policies, those policies,
//! the remaining hops, and the workers.

use waveguide_api::release::{Minor, Version};
use waveguide_api::resources::*;

/// Each with the path of the field that names its policy, after `clusterVersion`.
pub fn parts(step: &RolloutStep, wanted: &WantedVersion) -> Vec<(RolloutStep, UpdatePart, String)> {
    let part = |kind, minor: &str| UpdatePart { kind, minor: minor.into(), moves: Vec::new() };
    let own = |kind, minor: &str| (step.clone(), part(kind, minor), String::new());
    let (mut all, mut has_arrived) = (Vec::new(), false);
    for (entry, Between { at, policies }) in wanted.between.iter().enumerate() {
        has_arrived = Minor::parse(at) == Minor::parse(&wanted.version);
        all.push(own(PartKind::Hops, if has_arrived { "" } else { at }));
        all.extend(policies.iter().enumerate().map(|(index, policy)| {
            let step = RolloutStep { policy: policy.clone(), ..RolloutStep::default() };
            (step, part(PartKind::Policy, at), format!(".between[{entry}].policies[{index}]"))
        }));
    }
    all.extend((!has_arrived).then(|| own(PartKind::Hops, "")));
    all.extend((wanted.workers != Some(Workers::Later)).then(|| own(PartKind::Workers, "")));
    all
}

/// Whether the cluster has anything to do in this part. For a policy, that is also up to its verdict.
pub fn is_needed(part: &UpdatePart, wanted: &WantedVersion, platform: &Platform) -> bool {
    let (now, until) = (Minor::parse(&platform.version), Minor::parse(&part.minor));
    match part.kind {
        PartKind::Hops if until.is_some() => now < until,
        PartKind::Hops => {
            platform.version != wanted.version || !platform.running.is_empty() || platform.has_pending_update()
        }
        PartKind::Policy => now == until,
        PartKind::Workers => platform.left_paused().next().is_some(),
    }
}

/// How often a cluster with this path is admitted for each of a Rollout's steps. `None` for a step that is no part.
pub fn legs(pinned: &[PinnedStep], work: &UpdateWork, version: &str) -> Vec<Option<usize>> {
    let ahead = work.path.iter().skip_while(|it| *it != version);
    let mut ahead = Vec::from_iter(ahead.filter_map(|it| it.parse::<Version>().ok())).into_iter().peekable();
    let (Some(start), mut pauses) = (ahead.next(), !work.paused.is_empty()) else { return vec![None; pinned.len()] };
    let mut at = start;
    let count = |PinnedStep { step, part, .. }: &PinnedStep| {
        let (part, mut count) = (part.as_ref()?, 0);
        let until = Minor::parse(&part.minor);
        match part.kind {
            PartKind::Policy => count = usize::from(Some(Minor::of(&at)) == until),
            PartKind::Workers => count = usize::from(pauses),
            PartKind::Hops => {
                while let Some(next) = ahead.next_if(|_| until.is_none_or(|until| Minor::of(&at) < until)) {
                    pauses |= step.cluster_version.as_ref().is_some_and(|wanted| super::course::pauses(wanted, &at));
                    (at, count) = (next, count + 1);
                }
            }
        }
        Some(count)
    };
    pinned.iter().map(count).collect()
}
