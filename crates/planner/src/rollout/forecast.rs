//! What a Rollout would do if every target took equally long, by the gate's own rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use waveguide_api::resources::*;
use waveguide_api::{Object, Time};

use super::explain::Hindrance;
use super::order::Order;
use super::roster::State;
use super::rules::Takes;
use super::search::MAX_REFUSALS;
use super::{Field, Party};
use crate::gate::MAX_GRANTS;
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Cause, Reason, Scene, Survey, World, update};

/// For a step that states no expected duration, and that no target has finished.
const ASSUMED_SECONDS: i64 = 600;
/// On a chain, the names of those who are cut off grow with the square of its length.
const MAX_NAMED: usize = 1_000_000;
const FEW: usize = 20;

/// Targets that start at the same time.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub stage: String,
    pub start: Time,
    pub end: Time,
    #[serde(skip)]
    pub targets: Vec<String>,
    pub cut_off: Vec<CutOff>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CutOff {
    pub by: String,
    pub count: usize,
    /// All of them, or the first few once the plan has named [`MAX_NAMED`].
    pub targets: Vec<String>,
    pub from: Time,
    pub until: Time,
}

#[derive(Debug, Default)]
pub struct Forecast {
    pub batches: Vec<Batch>,
    pub lower_bound: usize,
    /// When the last target that can go is through, and the last soak is over.
    pub end: Time,
    /// Calendars, each with the end of an opening in which a step starts.
    pub(crate) openings: BTreeSet<(usize, Option<Time>)>,
    /// The targets that no batch takes.
    pub left_out: BTreeMap<String, Cause>,
    /// How many need no work.
    pub unneeded: usize,
    /// The canaries and pilots, if none of them shows that an image forwards.
    pub blind: Vec<String>,
    pub warnings: Vec<String>,
}

/// `stored` has its steps pinned. Rollouts that are running are taken to end at once, and approvals to come at once.
pub fn forecast(stored: &Rollout, scene: &Scene, survey: &Survey, now: Time) -> Forecast {
    look_ahead(stored, scene, survey, now, false)
}

/// With targets offered in the order of their names, as a ClusterGroupUpgrade's are.
pub(crate) fn forecast_by_name(stored: &Rollout, scene: &Scene, survey: &Survey, now: Time) -> Forecast {
    look_ahead(stored, scene, survey, now, true)
}

impl Forecast {
    pub const BLIND: &str = "no target is behind those that go first, so they do not show that the image forwards";

    /// Adds what comes after it.
    pub(crate) fn append(&mut self, mut later: Self) {
        self.batches.append(&mut later.batches);
        self.left_out.append(&mut later.left_out);
        self.openings.append(&mut later.openings);
        later.warnings.retain(|warning| !self.warnings.contains(warning));
        self.warnings.append(&mut later.warnings);
        (self.lower_bound, self.end) = (self.lower_bound + later.lower_bound, later.end);
    }

    /// The most openings that any one calendar is used in.
    pub fn windows(&self) -> usize {
        let calendars = Vec::from_iter(self.openings.iter().map(|(calendar, _)| *calendar));
        calendars.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0)
    }
}

fn look_ahead(stored: &Rollout, scene: &Scene, survey: &Survey, now: Time, by_name: bool) -> Forecast {
    let (mut rollout, mut ledger) = (stored.clone(), scene.world.ledger.clone());
    (rollout.spec.paused, rollout.status.phase) = (false, Some(RolloutPhase::InProgress));
    let annotations = rollout.metadata.annotations.get_or_insert_default();
    annotations.remove(steer::PAUSE);
    annotations.insert(steer::COMMIT.into(), "true".into());
    annotations
        .extend(stored.spec.stages.iter().map(|stage| (format!("{}{}", steer::APPROVE, stage.name), "true".into())));
    let others = ledger
        .grants
        .values()
        .filter(|it| it.state == GrantState::Active)
        .filter_map(|it| ledger.holders.get(&it.holder));
    let others =
        BTreeSet::from_iter(others.filter(|it| it.rollout.uid != stored.id()).map(|it| it.rollout.to_string()));
    // A target that has not confirmed its stop stays down.
    ledger
        .grants
        .retain(|target, it| it.state == GrantState::Revoked && scene.world.presence(target) != crate::Presence::Live);

    let mut limits = Limits::new(survey, &scene.world, &ledger.grants, now);
    let mut field = Field::new(&rollout, scene, survey, &ledger, &mut limits);
    field.concurrency = field.rules.concurrency.limit(field.total);
    field.unprepared.clear();
    let only_prepares = stored.spec.images.only == Some(ImagePhase::Prepare);
    let due = if only_prepares { State::Done } else { State::Ready };
    field.seats.iter_mut().filter(|seat| seat.state.is_pending()).for_each(|seat| seat.state = due);
    let warnings = Vec::from_iter(only_prepares.then(|| "it only prepares, so no node goes down".into()));
    let legs = (0..field.seats.len()).take_while(|_| stored.update().is_some()).filter_map(|id| {
        let target = survey.terrain.name(id);
        let work = super::explain::work(stored, scene, target)?.update.as_ref()?;
        Some((id, update::legs(&stored.status.pinned, work, &scene.world.platform(target)?.version)))
    });
    let mut run = Run {
        legs: legs.collect(),
        field,
        limits,
        world: scene.world,
        out: Forecast { end: now, warnings, ..Forecast::default() },
        placed: BTreeSet::new(),
        by_name,
        named: 0,
    };
    let first_stage = run.field.stage;
    run.stages(scene, survey);
    run.conclude(scene, stored, first_stage, others, now)
}

struct Run<'a> {
    field: Field<'a>,
    limits: Limits<'a>,
    world: World<'a>,
    out: Forecast,
    placed: BTreeSet<Id>,
    by_name: bool,
    /// How many names the cuts hold.
    named: usize,
    /// For a cluster whose path is known, how often it has yet to be admitted for each step of its update.
    legs: BTreeMap<Id, Vec<Option<usize>>>,
}

/// A party that is being changed.
struct Stint {
    party: Party,
    step: usize,
    since: Time,
    batch: usize,
}

impl Run<'_> {
    fn stages(&mut self, scene: &Scene, survey: &Survey) {
        // Which targets a percentage takes is open, so those stages are bounded together, and each by its size.
        let (mut fixed, mut by_size, mut by_routes) = (0, 0, None);
        let mut stage = self.field.stage;
        while stage <= self.field.last_stage() {
            self.field.enter_stage(stage, &mut self.limits);
            let placed = self.placed.len();
            if self.field.has_ready() {
                self.field.find_order(survey, &scene.world, self.limits.now);
                let bound = self.field.order.lower_bound;
                if self.by_name {
                    self.field.order = Order::by_name(self.field.seats.len()).into();
                }
                self.stage();
                match self.field.rules.stages[stage].takes {
                    Takes::Share(_) => {
                        by_size += (self.placed.len() - placed).div_ceil(self.field.concurrency.max(1));
                        by_routes.get_or_insert(bound);
                    }
                    _ => fixed += bound,
                }
            }
            if stage == 0 && self.placed.len() > placed {
                continue;
            } else if !self.field.is_stage_over() {
                break;
            } else if self.field.started_here() > 0 {
                self.limits.now = self.limits.now.plus(self.field.rules.stages[stage].soak);
                self.out.end = self.limits.now;
            }
            stage += 1;
        }
        self.out.lower_bound = (fixed + by_size.max(by_routes.unwrap_or(0))).min(self.out.batches.len());
    }

    fn seconds(&self, step: usize) -> i64 {
        let work = self.field.measured(step).or(self.field.expected(step)).unwrap_or(ASSUMED_SECONDS).max(1);
        work + if self.field.is_undoing() { 0 } else { self.field.rules.soak }
    }

    /// Runs until no target of the stage can start any more.
    fn stage(&mut self) {
        let order = self.field.order.clone();
        let mut queue = BTreeSet::from_iter((0..order.queue.len()).filter(|at| self.field.is_due(order.queue[*at])));
        let ranks = BTreeMap::from_iter(queue.iter().map(|at| (order.queue[*at], *at)));
        let (mut running, mut parked) = (BTreeMap::<Time, Vec<Stint>>::new(), BTreeMap::<Time, Vec<usize>>::new());
        // Those refused while nothing was running. Time alone will not admit them.
        let mut stalled = BTreeSet::new();
        loop {
            let now = self.limits.now;
            for stint in running.remove(&now).unwrap_or_default() {
                queue.append(&mut stalled);
                match self.carry_on(stint) {
                    Ok(stint) => running.entry(now.plus(self.seconds(stint.step))).or_default().push(stint),
                    Err(resting) => queue.extend(resting.iter().filter_map(|id| ranks.get(id))),
                }
            }
            queue.extend(parked.remove(&now).unwrap_or_default());
            let (mut gone, mut streak) = (Vec::new(), 0);
            for &at in &queue {
                let id = order.queue[at];
                if self.field.room() == 0 || streak > MAX_REFUSALS && self.field.busy > 0 {
                    break;
                } else if !self.field.is_due(id) {
                    gone.push(at);
                    continue;
                }
                streak += 1;
                if self.field.busy > 0 && self.limits.check_route(id).is_err() {
                    continue;
                }
                match self.field.offer(id, &mut self.limits) {
                    Ok(party) => {
                        let stint = self.start(party);
                        running.entry(now.plus(self.seconds(stint.step))).or_default().push(stint);
                        gone.push(at);
                        streak = 0;
                    }
                    Err(refusal) => {
                        if let Some(opens) = refusal.opens() {
                            parked.entry(opens).or_default().push(at);
                            gone.push(at);
                            streak = 0;
                        }
                    }
                }
            }
            gone.iter().for_each(|at| _ = queue.remove(at));
            if running.is_empty() {
                stalled.extend(std::mem::take(&mut queue));
            }
            if running.is_empty() && (self.field.quota == 0 || parked.is_empty()) && !self.field.has_ready() {
                return;
            }
            match running.keys().next().into_iter().chain(parked.keys().next()).min() {
                Some(next) => self.limits.now = *next,
                None => return,
            }
        }
    }

    fn start(&mut self, party: Party) -> Stint {
        let (now, terrain, field) = (self.limits.now, self.field.terrain, &mut self.field);
        let step = party.members.iter().map(|id| usize::from(field.seats[*id].step)).min().unwrap_or(0);
        field.start(&party, &mut self.limits);
        let new = Vec::from_iter(
            party.members.iter().filter(|id| self.placed.insert(**id)).map(|id| terrain.name(*id).to_owned()),
        );
        if !new.is_empty() && self.out.batches.last().is_none_or(|last| last.start != now) {
            self.out.batches.push(Batch {
                stage: field.rules.stages[field.stage].name.clone(),
                start: now,
                ..Batch::default()
            });
        }
        let batch = self.out.batches.len() - 1;
        self.out.batches[batch].targets.extend(new);
        self.out.openings.extend(self.limits.opening(party.members[0]));
        Stint { party, step, since: now, batch }
    }

    /// A step has ended. Gives the next one, or else the targets that rest.
    fn carry_on(&mut self, stint: Stint) -> Result<Stint, Vec<Id>> {
        let (field, now, head) = (&self.field, self.limits.now, stint.party.members[0]);
        for id in &stint.party.members {
            let left = self.legs.get_mut(id).and_then(|legs| legs.get_mut(stint.step)?.as_mut());
            left.into_iter().for_each(|left| *left = left.saturating_sub(1));
        }
        let applies = |index: &usize| {
            let step = &field.rules.steps[*index];
            stint.party.members.iter().any(|id| {
                let (target, left) =
                    (&field.terrain.targets[*id], self.legs.get(id).and_then(|legs| *legs.get(*index)?));
                // Without a path, each run of hops counts as one, and the workers as part of it.
                let is_likely = *index > stint.step && step.part.as_ref().is_none_or(|it| it.kind != PartKind::Workers);
                left.map_or(is_likely, |left| left > 0)
                    && step.for_nodes == target.is_node
                    && self.world.node(&target.name).is_none_or(|node| step.suits(node))
            })
        };
        let next = (stint.step..field.rules.steps.len()).find(applies).filter(|_| !field.is_undoing());
        if let Some(step) = next.filter(|step| self.limits.check_step(field.ask(head, *step)).is_ok()) {
            self.out.openings.extend(self.limits.opening(head));
            return Ok(Stint { step, ..stint });
        }
        let (members, batch) = (BTreeSet::from_iter(&stint.party.members), &mut self.out.batches[stint.batch]);
        let affected = self.limits.affected(head);
        let cut = affected.iter().filter(|id| !members.contains(id));
        let cut = BTreeSet::from_iter(cut.take(if self.named < MAX_NAMED { usize::MAX } else { FEW }));
        let targets = Vec::from_iter(cut.into_iter().map(|id| field.terrain.name(*id).to_owned()));
        let (by, count) = (field.terrain.name(head).into(), affected.len().saturating_sub(members.len()));
        self.named += targets.len();
        batch.cut_off.extend((count > 0).then_some(CutOff { by, count, targets, from: stint.since, until: now }));
        (batch.end, self.out.end) = (now, now);
        self.field.finish(&stint.party, next, &mut self.limits);
        Err(if next.is_some() { stint.party.members } else { Vec::new() })
    }

    fn conclude(
        mut self,
        scene: &Scene,
        stored: &Rollout,
        first_stage: usize,
        others: BTreeSet<String>,
        now: Time,
    ) -> Forecast {
        let (field, out) = (&self.field, &mut self.out);
        for id in field.having(State::is_waiting) {
            let cause = match field.hindrance(id, &mut self.limits) {
                Hindrance::Plain(Reason::LaterStage) => {
                    Reason::LaterStage.because("an earlier stage cannot end").into()
                }
                // Its silence is as old as it is now, not as at the plan's end.
                Hindrance::Plain(Reason::Offline) => {
                    Reason::Offline.because(field.plainly(Reason::Offline, id, scene, now)).into()
                }
                _ => field.cause(id, scene, &mut self.limits),
            };
            out.left_out.insert(field.terrain.name(id).into(), cause);
        }
        out.batches.iter_mut().for_each(|batch| batch.targets.sort());
        out.unneeded = field.having(|state| matches!(state, State::Unneeded | State::Unplaced)).len();

        let untested = stored.spec.canaries.iter().filter(|name| {
            field.terrain.id(name).is_some_and(|id| matches!(field.seats[id].state, State::Unneeded | State::Unplaced))
        });
        let manual =
            field.rules.stages[first_stage..].iter().filter(|it| it.needs_approval && !stored.is_approved(&it.name));
        let stages = &field.rules.stages;
        let is_canary = |batch: &&Batch| batch.stage == stages[0].name;
        let is_pilot = |batch: &&Batch| stages.iter().any(|it| it.name == batch.stage && it.pilot.is_some());
        let (first, later) =
            out.batches.split_at(out.batches.iter().take_while(|it| is_canary(it) || is_pilot(it)).count());
        let cuts = |batches: &[Batch]| batches.iter().any(|it| !it.cut_off.is_empty());
        let forwards = |id: &Id| field.terrain.neighbours(*id).nth(1).is_some();
        let is_blind = field.rules.has_images() && !cuts(first) && (cuts(later) || self.placed.iter().any(forwards));
        out.blind = first.iter().filter(|_| is_blind).flat_map(|it| it.targets.clone()).collect();
        let is_foreign = |name: &&str| {
            scene.world.node(name).is_some_and(|node| !field.rules.steps.iter().any(|step| step.suits(node)))
        };
        let foreign =
            field.having(|it| it == State::Unplaced).into_iter().map(|id| field.terrain.name(id)).filter(is_foreign);
        for (names, text) in [
            (crate::some(untested), "these canaries test nothing, as they need no work"),
            (crate::some(&out.blind), Forecast::BLIND),
            (crate::some(foreign), "no step's image is for the boards of"),
            (crate::some(manual.map(|stage| &stage.name)), "the times leave out the wait for approval of"),
            (crate::some(others), "the times leave out the wait for other rollouts"),
        ] {
            out.warnings.extend((!names.is_empty()).then(|| format!("{text}: {names}")));
        }
        if (0..field.rules.steps.len()).any(|step| field.expected(step).is_none()) {
            out.warnings.push(
                "a step has no expectedDuration, so the times assume 10m, and it may start at a window's very end"
                    .into(),
            );
        }
        if out.batches.iter().any(|batch| batch.targets.len() > MAX_GRANTS) {
            out.warnings.push(format!(
                "the hub changes at most {MAX_GRANTS} targets at once, so larger batches take longer than shown"
            ));
        }
        self.out
    }
}
