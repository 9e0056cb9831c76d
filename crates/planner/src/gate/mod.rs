//! The gate: from what all rollouts want to which of them may change each target.
//!
//! One sitting turns the ledger into the next. It first ends the grants that are over, then lets holders start their
//! next steps, and last admits targets, rollout by rollout from the oldest. All of that is one write, so a failure
//! and an admission that it should have stopped cannot pass each other.

mod claims;
mod heard;
mod release;
mod sliding;

use std::collections::{BTreeMap, BTreeSet};

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time};

use crate::limits::{Ask, Limits, Waiver};
use crate::rollout::{Calls, Field};
use crate::world::WORK_STEP;
use crate::{Estate, Presence, Reason, Scene, Survey, Wait, World, cgu};
pub use claims::ask;
pub(crate) use heard::Heard;

/// No Rollout takes the ledger beyond this many grants, so that it fits an etcd value.
pub const MAX_GRANTS: usize = 4000;

/// All that one rollout wants. A grant of its that is not listed is revoked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub holder: Holder,
    pub wants: BTreeMap<String, Want>,
    pub deadline: Option<Time>,
    /// By step, the later one from which on it is no longer enforced.
    pub undone: BTreeMap<usize, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// The target's lock, with nothing enforced yet.
    Enter,
    /// The lock, with this step enforced as well as those before.
    Step(usize),
    /// To keep enforcing what it has, unless another rollout wants the target. This takes no new lock.
    Stand,
}

/// By a claim's UID, the targets that a limit refused.
pub type Held = BTreeMap<String, BTreeMap<String, Reason>>;

#[derive(Debug, Default)]
pub struct Settlement {
    pub ledger: Grants,
    pub held: Held,
    /// The steps that start under an operator's waiver, for the audit log.
    pub waived: Vec<(Reference, String, Waiver)>,
    /// The roll calls of the nodes that are on trial.
    pub calls: Calls,
    /// When to sit again even if nothing changes.
    pub wake: Option<Time>,
}

enum Suitor<'a> {
    Claim(&'a Claim),
    Rollout(&'a Rollout),
}

struct Sitting<'a> {
    scene: &'a Scene<'a>,
    survey: &'a Survey,
    now: Time,
    out: Settlement,
    /// By a rollout's UID, its key among the ledger's holders.
    keys: BTreeMap<String, String>,
}

/// The next ledger of a fleet without topology, budgets or windows. `claims` are those of every rollout, oldest first.
pub fn settle(world: &World, claims: &[Claim]) -> Grants {
    let scene = Scene { world: *world, estate: &Estate::default() };
    sit_with(&scene, &Survey::of(&scene), &Vec::from_iter(claims.iter().map(Suitor::Claim)), Time(0)).ledger
}

/// The next ledger, from every ClusterGroupUpgrade and Rollout as it is stored.
pub fn sit(scene: &Scene, survey: &mut Survey, now: Time) -> Settlement {
    let upgrades = scene.world.upgrades.values();
    let claims = Vec::from_iter(upgrades.filter_map(|it| Some((it.created(), cgu::claim(it, &scene.world, now)?))));
    let rollouts =
        scene.rollouts.values().filter(|it| it.phase() != RolloutPhase::Preparing && !it.phase().has_ended());
    let mut all = Vec::from_iter(claims.iter().map(|(created, claim)| ((false, *created), Suitor::Claim(claim))));
    all.extend(
        rollouts.filter(|it| !it.is_deleting()).map(|it| ((it.spec.standing, it.created()), Suitor::Rollout(it))),
    );
    if all.is_empty() && scene.world.ledger.grants.is_empty() {
        return Settlement { ledger: scene.world.ledger.clone(), ..Settlement::default() };
    }
    all.sort_by_key(|(rank, _)| *rank);
    survey.update(scene);
    sit_with(scene, survey, &Vec::from_iter(all.into_iter().map(|(_, suitor)| suitor)), now)
}

fn sit_with(scene: &Scene, survey: &Survey, suitors: &[Suitor], now: Time) -> Settlement {
    let out = Settlement { ledger: scene.world.ledger.clone(), ..Settlement::default() };
    let keys = out.ledger.holders.iter().map(|(key, holder)| (holder.rollout.uid.clone(), key.clone())).collect();
    let (mut sitting, mut held) = (Sitting { scene, survey, now, out, keys }, BTreeMap::<_, Vec<_>>::new());
    scene.world.ledger.grants.iter().for_each(|(target, grant)| held.entry(&grant.holder).or_default().push(target));
    let (mut unclaimed, mut steps) = (BTreeSet::from_iter(scene.world.ledger.holders.keys().cloned()), Vec::new());
    let claims =
        suitors.iter().filter_map(|suitor| if let Suitor::Claim(claim) = suitor { Some(*claim) } else { None });
    let sought = BTreeSet::from_iter(claims.flat_map(Claim::seeks));
    for suitor in suitors {
        let key = sitting.key_of(suitor.uid()).inspect(|key| _ = unclaimed.remove(key)).unwrap_or_default();
        steps.push(match suitor {
            Suitor::Claim(claim) => sitting.follow_claim(claim, held.get(&key).map_or(&[], Vec::as_slice), &sought),
            Suitor::Rollout(rollout) => sitting.follow_rollout(rollout, &key),
        });
    }
    // A rollout that cannot be read may still be running.
    let orphans =
        sitting.out.ledger.grants.values_mut().filter(|it| unclaimed.contains(&it.holder) && !scene.is_partial);
    orphans.for_each(|grant| release::end(grant, GrantState::Revoked, now));
    sitting.release();

    let mut limits = Limits::new(survey, &scene.world, &sitting.out.ledger.grants, now);
    limits.is_partial = scene.is_partial;
    for (suitor, steps) in suitors.iter().zip(steps) {
        match suitor {
            Suitor::Claim(claim) => sitting.serve_claim(claim, steps, &mut limits),
            Suitor::Rollout(rollout) => {
                let field = Field::new(rollout, scene, survey, &sitting.out.ledger, &mut limits);
                sitting.serve_rollout(field, steps, &mut limits);
            }
        }
    }
    let Grants { grants, holders, .. } = &mut sitting.out.ledger;
    let in_use: BTreeSet<&String> = grants.values().map(|grant| &grant.holder).collect();
    holders.retain(|key, _| in_use.contains(key));
    sitting.out
}

impl Suitor<'_> {
    fn uid(&self) -> &str {
        match self {
            Self::Claim(claim) => &claim.holder.rollout.uid,
            Self::Rollout(rollout) => rollout.id(),
        }
    }
}

/// Holders that want to start a step, each with that step.
type Steps = Vec<(String, usize)>;

impl Sitting<'_> {
    fn key_of(&self, uid: &str) -> Option<String> {
        self.keys.get(uid).cloned()
    }

    fn wake_at(&mut self, time: Option<Time>) {
        self.out.wake = self.out.wake.into_iter().chain(time.filter(|time| *time > self.now)).min();
    }

    /// Gives a target a grant that enforces nothing yet. The caller takes it in the limits.
    fn issue(&mut self, holder: &Holder, id: usize, limits: &Limits) -> &mut Grant {
        let (key, target) = (self.key_of(&holder.rollout.uid), &limits.terrain.targets[id]);
        let ledger = &mut self.out.ledger;
        ledger.issued += 1;
        let key = key.unwrap_or_else(|| ledger.issued.to_string());
        self.keys.insert(holder.rollout.uid.clone(), key.clone());
        ledger.holders.entry(key.clone()).or_insert_with(|| holder.clone());
        ledger.grants.entry(target.name.clone()).or_insert(Grant {
            id: format!("{}-{}", ledger.epoch, ledger.issued),
            holder: key,
            since: target.vertex.map(|_| self.now),
            dead_links: limits.dead_links(id),
            ..Grant::default()
        })
    }

    fn note_waiver(&mut self, holder: &Holder, ask: Ask) {
        let target = self.survey.terrain.name(ask.id);
        self.out
            .waived
            .extend((ask.waiver > Waiver::Quiet).then(|| (holder.rollout.clone(), target.into(), ask.waiver)));
    }
}

/// Why no rollout can admit or move a target for now.
pub(crate) fn absence(world: &World, target: &str) -> Option<Wait> {
    match world.presence(target) {
        Presence::Unknown => {
            Some(Reason::Reconnecting.because("its hub has restarted or is gone, and its agent is not back yet"))
        }
        Presence::Deleted => Some(Reason::Deleted.because("it was deleted from the fleet, so it will time out")),
        _ => None,
    }
}

/// Why a target is not available, with the age of the last word from it.
pub fn silence(world: &World, target: &str, now: Time) -> String {
    match world.reports.get(&Key::global(target)).map(|report| &report.connection) {
        None => "no agent has joined for it".into(),
        Some(connection) if connection.connected => "its agent cannot reach its API server".into(),
        Some(connection) => format!(
            "it is unreachable, and its last report is {} old or more",
            brief(now.since(connection.since.unwrap_or(now)))
        ),
    }
}

/// What keeps a rollout from holding a target. `None` if it does hold it.
pub fn obstacle(world: &World, target: &str, rollout: &str) -> Option<Wait> {
    let Some((grant, holder)) = world.ledger.of(target) else {
        return absence(world, target).or_else(|| Some(Reason::Starting.because("it is about to be admitted")));
    };
    let other = holder.rollout.key();
    match grant.state {
        GrantState::Active if holder.rollout.uid == rollout => None,
        GrantState::Active => Some(Reason::HeldByRollout.because(format!("the rollout {other} is changing it"))),
        GrantState::Standing | GrantState::Revoked => absence(world, target).or_else(|| {
            Some(Reason::AwaitingStop.because(format!("its agent has not confirmed that it stopped enforcing {other}")))
        }),
    }
}

/// Whether a rollout may still be enforcing on a target whose agent can be expected to answer.
pub fn is_winding_down(world: &World, rollout: &str) -> bool {
    is_winding_down_on(world, rollout, world.ledger.grants.keys())
}

/// Like [`is_winding_down`], for a rollout whose targets are known.
pub(crate) fn is_winding_down_on<'a>(
    world: &World,
    rollout: &str,
    targets: impl IntoIterator<Item = &'a String>,
) -> bool {
    let mut held =
        targets.into_iter().filter(|target| world.ledger.of(target).is_some_and(|(_, it)| it.rollout.uid == rollout));
    held.any(|target| matches!(world.presence(target), Presence::Live | Presence::Unknown))
}

/// A target's grant as its agent gets it. One that has enforced nothing is not worth a message.
pub fn order(ledger: &Grants, target: &str) -> Option<GrantOrder> {
    let (grant, holder) = ledger.of(target).filter(|(grant, _)| !grant.steps.is_empty())?;
    let undo = grant.work.as_ref().is_some_and(|work| work.undoing);
    let leg = grant.work.as_ref().filter(|_| !undo).and_then(|work| work.leg());
    let journal = if holder.journal.is_empty() { &holder.rollout.uid } else { &holder.journal };
    Some(GrantOrder {
        id: grant.id.clone(),
        rollout: holder.rollout.to_string(),
        enforce: grant
            .steps
            .iter()
            .filter(|_| !undo)
            .filter_map(|step| {
                holder.steps.get(*step).filter(|it| !it.is_empty() && !it.starts_with(WORK_STEP)).cloned()
            })
            .collect(),
        start_by: grant.start_by.into_iter().chain(grant.deadline).min(),
        deadline: grant.deadline,
        revoked: grant.state == GrantState::Revoked,
        turn: grant.turn,
        journal: grant.work.as_ref().map(|_| journal.clone()).unwrap_or_default(),
        undo,
        current: grant
            .steps
            .last()
            .filter(|_| !undo && grant.state == GrantState::Active)
            .and_then(|step| holder.steps.get(*step).cloned())
            .unwrap_or_default(),
        commit: commit_order(grant, holder).map(Box::new),
        config: grant.work.as_deref().and_then(config_order).map(Box::new),
        update: holder.update.as_ref().zip(leg).map(|(wanted, leg)| Box::new(wanted.order(leg))),
        work: None,
    })
}

fn config_order(work: &Work) -> Option<ConfigOrder> {
    let own = work.config.as_ref()?;
    Some(ConfigOrder {
        hash: own.hash.clone(),
        quiet: own.quiet,
        together: own.members > 0,
        at: own.at,
        extra_seconds: work.slack + own.soak_seconds,
        acknowledged: work.acknowledged,
        awaits: work.message.clone(),
        called_off: own.is_called_off,
    })
}

/// `None` unless the grant's step is an image.
fn commit_order(grant: &Grant, holder: &Holder) -> Option<CommitOrder> {
    let (terms, work) = (holder.commit.as_ref()?, grant.work.as_ref()?);
    let steps = terms.digests.iter().enumerate().filter(|(step, _)| work.undoing || grant.steps.contains(step));
    let digests = Vec::from_iter(steps.map(|(_, digest)| digest.clone()).filter(|digest| !digest.is_empty()));
    (!digests.is_empty()).then(|| CommitOrder {
        digests,
        delay_seconds: if work.undoing { 0 } else { terms.delay_seconds },
        extra_seconds: work.slack,
        retries: terms.retries,
        acknowledged: work.acknowledged,
        awaits: work.message.clone(),
    })
}
