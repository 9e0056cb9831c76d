//! What an upgrade would do: TALM's batches, each split as the gate would split it.

use waveguide_api::Object;
use waveguide_api::Time;
use waveguide_api::amount::Amount;
use waveguide_api::resources::*;
use waveguide_api::time::Span;

use super::select::{batch_size, batches, in_order, select};
use crate::rollout::{self, Forecast};
use crate::{Scene, Survey, Verdict};

/// A Rollout with the upgrade's steps and overrides, and no targets yet.
pub fn as_rollout(cgu: &ClusterGroupUpgrade) -> Rollout {
    let of_works = cgu.spec.rolls_out_works();
    let names = if of_works { &cgu.spec.manifest_work_templates } else { &cgu.spec.managed_policies };
    let spec = RolloutSpec {
        steps: names.iter().map(|name| RolloutStep { policy: name.clone(), ..Default::default() }).collect(),
        expected_duration: cgu.annotation(EXPECTED_DURATION).map(|text| Span(text.into())),
        max_concurrency: Some(Amount::Text("100%".into())),
        ..RolloutSpec::default()
    };
    // Every cluster needs every ManifestWork, which a pin without a policy says.
    let pinned =
        spec.steps.iter().filter(|_| of_works).map(|step| PinnedStep { step: step.clone(), ..Default::default() });
    let status = RolloutStatus { pinned: pinned.collect(), ..RolloutStatus::default() };
    Rollout { metadata: cgu.metadata.clone(), spec, status, ..Rollout::default() }
}

/// `steps` is [`as_rollout`] with its steps pinned. The error says why no cluster can be selected.
pub fn forecast(
    cgu: &ClusterGroupUpgrade,
    steps: &Rollout,
    scene: &Scene,
    survey: &Survey,
    now: Time,
) -> Result<Forecast, String> {
    let selected = select(cgu, &scene.world).map_err(|failure| failure.message)?;
    let needs_work = |cluster: &&String| {
        let mut policies = steps.status.pinned.iter().map(|step| &step.policy.name);
        policies.any(|policy| policy.is_empty() || Verdict::needs_work(scene.world.verdict(cluster, policy)))
    };
    let planned = Vec::from_iter(in_order(&cgu.spec, &selected).into_iter().filter(needs_work));
    let mut all = Forecast { end: now, unneeded: selected.len() - planned.len(), ..Forecast::default() };
    for (number, targets) in (1..).zip(batches(&cgu.spec, &planned, batch_size(&cgu.spec, selected.len()))) {
        let mut batch = steps.clone();
        (batch.spec.targets, batch.metadata.generation) = (targets, Some(number));
        let mut part = rollout::forecast_by_name(&batch, scene, survey, all.end);
        part.batches.iter_mut().for_each(|it| it.stage = format!("batch {number}"));
        all.append(part);
    }
    Ok(all)
}
