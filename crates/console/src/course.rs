//! A rollout of either kind: where each of its targets stands, and when the rest should go.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_client::progress::{Member, Summary};
use waveguide_client::view::View;
use waveguide_planner::limits::Limits;
use waveguide_planner::{Scene, Survey, cgu, rollout};

/// A forecast is kept for this many times as long as it took.
const FORECAST_REST: u32 = 10;

#[derive(Clone)]
pub enum Subject {
    Rollout(Arc<Rollout>),
    Upgrade(Arc<ClusterGroupUpgrade>),
}

impl Subject {
    pub fn all(view: &View) -> impl Iterator<Item = Self> {
        let upgrades = view.upgrades.values().cloned().map(Self::Upgrade);
        view.estate.rollouts.values().cloned().map(Self::Rollout).chain(upgrades)
    }

    /// By what [`Subject::address`] gives.
    pub fn find(view: &View, address: &str) -> Option<Self> {
        match address.split('/').collect::<Vec<_>>()[..] {
            ["rollout", namespace, name] => {
                view.estate.rollouts.get(&Key::new(namespace, name)).cloned().map(Self::Rollout)
            }
            ["cgu", namespace, name] => view.upgrades.get(&Key::new(namespace, name)).cloned().map(Self::Upgrade),
            _ => None,
        }
    }

    pub fn address(&self) -> String {
        format!("{}/{}", if self.rollout().is_some() { "rollout" } else { "cgu" }, self.key())
    }

    pub fn href(&self) -> String {
        format!("/rollouts/{}", self.address())
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        if let Self::Rollout(rollout) = self { Some(rollout) } else { None }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Rollout(it) => it.key(),
            Self::Upgrade(it) => it.key(),
        }
    }

    pub fn id(&self) -> &str {
        match self {
            Self::Rollout(it) => it.id(),
            Self::Upgrade(it) => it.id(),
        }
    }

    pub fn created(&self) -> Time {
        match self {
            Self::Rollout(it) => it.created(),
            Self::Upgrade(it) => it.created(),
        }
    }

    /// When it started, and when it ended.
    pub fn times(&self) -> (Option<Time>, Option<Time>) {
        match self {
            Self::Rollout(it) => (it.status.started_at, it.status.ended_at),
            Self::Upgrade(it) => {
                it.status.status.as_ref().map(|it| (it.started_at, it.completed_at)).unwrap_or_default()
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        match self {
            Self::Rollout(it) => it.phase().has_ended(),
            Self::Upgrade(it) => it.status.phase().has_ended(),
        }
    }

    pub fn summary(&self) -> Summary {
        match self {
            Self::Rollout(it) => Summary::of_rollout(it),
            Self::Upgrade(it) => Summary::of(it),
        }
    }

    /// Each in a few words.
    pub fn steps(&self) -> Vec<String> {
        let step = |step: &RolloutStep| match &step.cluster_version {
            Some(wanted) => format!("version {}", wanted.version),
            None if step.config.is_some() => "node config".into(),
            None if step.image.is_empty() => format!("policy {}", step.policy),
            None => format!("image {}", step.image),
        };
        match self {
            Self::Rollout(it) => it.spec.steps.iter().map(step).collect(),
            Self::Upgrade(it) => cgu::as_rollout(it).spec.steps.iter().map(step).collect(),
        }
    }
}

/// From what most needs an operator's eye.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Working,
    Failed,
    Waiting,
    Done,
    /// Rolled back.
    Restored,
    /// Skipped, interrupted, or not reached.
    Unfinished,
}

impl Class {
    pub const ALL: [Self; 6] =
        [Self::Done, Self::Working, Self::Waiting, Self::Failed, Self::Restored, Self::Unfinished];

    pub fn word(self) -> &'static str {
        match self {
            Self::Working => "Working",
            Self::Failed => "Failed",
            Self::Waiting => "Waiting",
            Self::Done => "Done",
            Self::Restored => "Restored",
            Self::Unfinished => "Unfinished",
        }
    }
}

/// One target's.
pub struct Part {
    pub member: Member,
    pub class: Class,
    /// Empty if it is in none.
    pub stage: String,
    /// When it was changed, or for one that waits, when it should be.
    pub span: Option<Range<Time>>,
}

pub struct Outlook {
    pub end: Time,
    /// How many targets it cannot place.
    pub left_out: usize,
    slots: HashMap<String, (String, Range<Time>)>,
    due: Instant,
}

pub struct Course {
    pub subject: Subject,
    pub parts: BTreeMap<String, Part>,
    pub outlook: Option<Arc<Outlook>>,
}

impl Outlook {
    fn of(subject: &Subject, scene: &Scene, survey: &Survey, now: Time) -> Option<Self> {
        let (began, mut draft) = match subject {
            Subject::Rollout(it) if it.spec.images.only == Some(ImagePhase::Prepare) => return None,
            Subject::Rollout(it) => (Instant::now(), Rollout::clone(it)),
            // There may be one for each site, with one target.
            Subject::Upgrade(it) if it.ns() == ZTP_NAMESPACE => return None,
            Subject::Upgrade(it) => (Instant::now(), cgu::as_rollout(it)),
        };
        if draft.status.pinned.is_empty() {
            draft.status.pinned = rollout::pin_all(&draft, scene).0;
        }
        let forecast = match subject {
            Subject::Rollout(_) => rollout::forecast(&draft, scene, survey, now),
            Subject::Upgrade(it) => cgu::forecast(it, &draft, scene, survey, now).ok()?,
        };
        let slots = forecast.batches.iter().flat_map(|batch| {
            batch.targets.iter().map(|name| (name.clone(), (batch.stage.clone(), batch.start..batch.end)))
        });
        let (slots, due) = (slots.collect(), Instant::now() + began.elapsed() * FORECAST_REST);
        Some(Self { end: forecast.end, left_out: forecast.left_out.len(), slots, due })
    }
}

fn class(member: &Member, name: &str, subject: &Subject, scene: &Scene) -> Class {
    let is_flashing = |node: &NodeReport| {
        matches!(node.status, UpgradeStatus::DownloadingImage | UpgradeStatus::FlashingImage)
            && node.request.starts_with(subject.id())
    };
    let is_granted = |grant: &Grant| grant.state == GrantState::Active && !grant.idle;
    match member.state.as_str() {
        "Complete" => Class::Done,
        "Failed" | "TimedOut" | "Dropped" => Class::Failed,
        "RolledBack" => Class::Restored,
        "Skipped" | "Interrupted" | "NotReached" => Class::Unfinished,
        _ if scene.world.ledger.held_by(name, subject.id()).is_some_and(is_granted) => Class::Working,
        _ if scene.world.node(name).is_some_and(is_flashing) => Class::Working,
        _ => Class::Waiting,
    }
}

/// The hub keeps only how long each step took, so rests between steps are left out.
fn span(work: &Work, class: Class, now: Time) -> Option<Range<Time>> {
    let preparing = work.prepare.as_ref().filter(|_| !work.touched).map(|it| it.since);
    let since = work.since.filter(|_| work.touched || preparing.is_some()).or(preparing)?;
    let start = preparing.unwrap_or(since.plus(-work.took.iter().sum::<i64>()));
    Some(start..if class == Class::Working { now } else { since }.max(start))
}

impl Course {
    pub fn of(subject: Subject, scene: &Scene, survey: &Survey, earlier: Option<&Self>, now: Time) -> Self {
        let (world, mut parts) = (&scene.world, BTreeMap::new());
        match &subject {
            Subject::Rollout(rollout) => {
                for (name, standing) in rollout::standings(rollout, scene, survey, None, now) {
                    let (member, work) = (Member::from(standing), rollout::work(rollout, scene, &name));
                    let class = class(&member, &name, &subject, scene);
                    let stage = match work.filter(|it| it.touched) {
                        Some(work) => work.stage.clone(),
                        None if class == Class::Working => rollout.status.stage.clone(),
                        None => String::new(),
                    };
                    let span = work.filter(|_| class != Class::Waiting).and_then(|work| span(work, class, now));
                    parts.insert(name, Part { member, class, stage, span });
                }
            }
            Subject::Upgrade(upgrade) => {
                let mut limits = Limits::new(survey, world, &world.ledger.grants, now);
                let batches = (1..).zip(&upgrade.status.remediation_plan);
                let batches =
                    HashMap::<_, usize>::from_iter(batches.flat_map(|(at, all)| all.iter().map(move |it| (it, at))));
                let started = upgrade.status.status.as_ref().and_then(|it| it.current_batch_started_at);
                for (name, standing) in cgu::standing(upgrade, world, now) {
                    let member = Member::of_upgrade(upgrade, &name, standing, world, &mut limits);
                    let class = class(&member, &name, &subject, scene);
                    let stage = batches.get(&name).map(|number| format!("batch {number}")).unwrap_or_default();
                    let span = started.filter(|_| class == Class::Working).map(|start| start..now);
                    parts.insert(name, Part { member, class, stage, span });
                }
            }
        }
        let kept = earlier.and_then(|it| it.outlook.clone()).filter(|it| Instant::now() < it.due);
        let fresh = || Outlook::of(&subject, scene, survey, now).map(Arc::new);
        let outlook = if subject.has_ended() { None } else { kept.or_else(fresh) };
        for (name, part) in parts.iter_mut().filter(|(_, part)| part.class == Class::Waiting) {
            let Some((stage, span)) = outlook.as_ref().and_then(|it| it.slots.get(name)) else { continue };
            part.span = Some(span.clone());
            if part.stage.is_empty() {
                part.stage.clone_from(stage);
            }
        }
        Self { subject, parts, outlook }
    }
}

/// How many of each class, in the order of [`Class::ALL`].
pub fn tally<'a>(parts: impl Iterator<Item = &'a Part>) -> [(Class, usize); 6] {
    let mut counts = Class::ALL.map(|class| (class, 0));
    parts.for_each(|part| counts.iter_mut().for_each(|(class, count)| *count += usize::from(*class == part.class)));
    counts
}
