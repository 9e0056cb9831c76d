//! A Rollout's spec, read once.

use std::sync::Arc;

use waveguide_api::Object;
use waveguide_api::amount::{Amount, Share};
use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::time::Span;
use waveguide_api::validate::{Problems, plannable};

use crate::Survey;

const DEFAULT_PREPARING: usize = 20;
const DEFAULT_PREPARE_TIMEOUT: i64 = 3600;

pub struct StepRule {
    /// `None` for a step that is no policy, or whose policy a plan does not know.
    pub policy: Option<AssignedPolicy>,
    pub for_nodes: bool,
    pub is_config: bool,
    /// `None` for an image that a plan does not know.
    pub file: Option<ImageFile>,
    pub allows_downgrade: bool,
    pub allows_wrong_board: bool,
    pub part: Option<UpdatePart>,
    timeout: i64,
    pub expected: Option<i64>,
}

pub enum Takes {
    Canaries,
    Selected(Selector),
    /// Of the targets that no stage selects, until this share of all has been changed.
    Share(Share),
}

pub struct StageRule {
    pub name: String,
    pub takes: Takes,
    pub pilot: Option<Pilot>,
    pub soak: i64,
    pub needs_approval: bool,
}

pub struct Rules {
    pub steps: Vec<StepRule>,
    /// The canaries, the declared stages, and what is left over.
    pub stages: Vec<StageRule>,
    pub concurrency: Share,
    pub failures: Share,
    pub soak: i64,
    /// How many nodes prepare at once, and for how many seconds each may.
    pub preparing: Share,
    pub prepare_timeout: i64,
    pub reboot_delay: i64,
    /// The same for clusters that pre-cache.
    pub precaches: bool,
    pub precaching: Share,
    pub precache_timeout: i64,
    /// A Kubernetes store lets in a spec that is not valid. Nothing starts under it.
    pub fault: Option<String>,
}

fn seconds(span: &Option<Span>) -> Option<i64> {
    span.as_ref()?.seconds().ok()
}

fn share(amount: &Option<Amount>, default: usize) -> Share {
    amount.as_ref().and_then(|amount| amount.share().ok()).unwrap_or(Share::Count(default))
}

impl Rules {
    pub fn of(rollout: &Rollout, survey: &Survey) -> Arc<Self> {
        let mut rosters = survey.rosters();
        rosters.entry(rollout.id().into()).or_insert_with(|| super::Roster::new(rollout)).rules_of(rollout)
    }

    pub(super) fn new(rollout: &Rollout) -> Self {
        let (spec, mut problems) = (&rollout.spec, Problems::default());
        plannable(rollout, &mut problems);
        let reboot_delay = seconds(&spec.images.reboot_delay).unwrap_or(0);
        let step = |PinnedStep { step, policy, file, part, .. }: &PinnedStep| {
            let (policy, (timeout, expected)) =
                (Some(policy.clone()).filter(|it| !it.name.is_empty()), spec.times_of(step));
            let (for_nodes, file) = (!step.image.is_empty() || step.config.is_some(), file.clone());
            let delay = if for_nodes { reboot_delay } else { 0 };
            StepRule {
                policy,
                for_nodes,
                is_config: step.config.is_some(),
                file,
                allows_downgrade: step.allow_downgrade,
                allows_wrong_board: step.allow_wrong_board,
                part: part.clone(),
                timeout: timeout + delay,
                expected: expected.map(|it| it + delay).or((delay > 0).then_some(delay)),
            }
        };
        let plain =
            |name: &str, takes| StageRule { name: name.into(), takes, pilot: None, soak: 0, needs_approval: false };
        let declared = spec.stages.iter().map(|stage| StageRule {
            name: stage.name.clone(),
            takes: match (&stage.selector, stage.percent.as_ref().map(Amount::percentage)) {
                (Some(selector), _) => Takes::Selected(selector.clone()),
                (_, percent) => Takes::Share(percent.and_then(Result::ok).unwrap_or(Share::Count(1))),
            },
            pilot: stage.pilot,
            soak: seconds(&stage.soak).unwrap_or(0),
            needs_approval: stage.approval == Some(Approval::Manual),
        });
        let (first, last) = (
            plain(Rollout::FIRST_STAGE, Takes::Canaries),
            plain(Rollout::LAST_STAGE, Takes::Share(Share::Count(usize::MAX))),
        );
        Self {
            steps: rollout.status.pinned.iter().map(step).collect(),
            stages: [first].into_iter().chain(declared).chain([last]).collect(),
            concurrency: share(&spec.max_concurrency, if rollout.is_joint() { usize::MAX } else { 1 }),
            failures: share(&spec.max_failures, 0),
            soak: seconds(&spec.soak).unwrap_or(0),
            preparing: share(&spec.images.max_concurrency, DEFAULT_PREPARING),
            prepare_timeout: seconds(&spec.images.timeout).unwrap_or(DEFAULT_PREPARE_TIMEOUT),
            reboot_delay,
            precaches: rollout.status.precache.is_some(),
            precaching: share(&spec.pre_caching.as_ref().and_then(|it| it.max_concurrency.clone()), DEFAULT_PREPARING),
            precache_timeout: crate::errands::precache_seconds(rollout),
            fault: problems.first_error().map(ToString::to_string),
        }
    }

    pub fn has_images(&self) -> bool {
        self.steps.iter().any(|step| step.for_nodes && !step.is_config)
    }

    pub fn has_nodes(&self) -> bool {
        self.steps.iter().any(|step| step.for_nodes)
    }

    /// Whether the step is hops or workers, for which a cluster is admitted leg by leg.
    pub fn has_legs(&self, step: usize) -> bool {
        self.steps.get(step).and_then(|it| it.part.as_ref()).is_some_and(|part| part.kind != PartKind::Policy)
    }

    /// Stages are remembered by name, as an edit may move them.
    pub fn stage(&self, name: &str) -> Option<usize> {
        self.stages.iter().position(|stage| stage.name == name)
    }

    /// For one step, or for undoing all of them.
    pub fn timeout(&self, step: usize, undoing: bool) -> i64 {
        let steps = self.steps.iter().enumerate().filter(|(index, _)| undoing || *index == step);
        steps.map(|(_, step)| step.timeout).max().unwrap_or(Rollout::DEFAULT_TIMEOUT)
    }

    /// For all steps from this one on.
    pub fn longest(&self, step: usize, undoing: bool) -> i64 {
        if undoing { self.timeout(step, true) } else { self.steps.iter().skip(step).map(|step| step.timeout).sum() }
    }
}
