//! Preparing: which nodes download and flash now, and how that has ended. It takes nothing down, so it needs no grant.
//!
//! An order to prepare is part of the node's outcome. It is thus stored before the node hears of it.

use waveguide_api::resources::*;
use waveguide_api::time::brief;
use waveguide_api::{Key, Object, Time, clip};

use super::health::MAX_MESSAGE_BYTES;
use super::nodes::{flashers, is_prepared, preparation};
use super::review::Run;
use super::roster::State;
use super::{follow, trial};
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Reason, Scene};

const DEFAULT_ATTEMPTS: u32 = 3;

impl Run<'_> {
    pub(super) fn note_nodes(&mut self, limits: &mut Limits) {
        if !self.field.rules.has_images() || self.field.is_undoing() {
            return;
        }
        let (rollout, scene, terrain) = (self.field.rollout, self.scene, self.field.terrain);
        let (mut queue, mut busy) = (Vec::new(), 0);
        for id in (0..self.field.seats.len()).filter(|id| terrain.targets[*id].is_node) {
            let (seat, target) = (self.field.seats[id], terrain.name(id));
            if scene.world.ledger.held_by(target, rollout.id()).is_some() {
                continue;
            }
            let (work, Some(node)) = (scene.outcome(target, rollout.id()), scene.world.node(target)) else { continue };
            let news = match (seat.state, work.zip(preparation(work, seat.step.into()))) {
                (State::Unsure(Reason::Preparing), Some((work, order))) => {
                    self.preparing(target, work, order, node).inspect_err(|()| busy += 1).ok()
                }
                (State::Unsure(Reason::Preparing), None) => {
                    queue.push((id, node));
                    None
                }
                (State::Unsure(Reason::Reconnecting), Some((_, order))) => {
                    busy +=
                        usize::from(node.request != order.id(rollout.id()) || node.status != UpgradeStatus::Flashed);
                    None
                }
                (State::Deferred(Reason::HeldByRollout) | State::Out | State::Dropped, _) => work
                    .filter(|work| work.state == WorkState::Resting && work.prepare.is_some())
                    .map(|work| Work { prepare: None, ..work.clone() }),
                (State::Done, _) if !rollout.spec.standing => work.and_then(|work| self.relapse(work, node)),
                (State::Failed, _) => work.and_then(|work| self.late_revert(id, work, node, limits)),
                _ => None,
            };
            news.into_iter().for_each(|work| self.record(target, work));
        }
        if !(self.field.is_stopped() || rollout.is_paused() || follow::is_called_off(rollout) || scene.is_partial) {
            let room = self.field.rules.preparing.limit(self.field.total).saturating_sub(busy);
            queue.into_iter().take(room).for_each(|(id, node)| self.begin_preparing(id, node));
        }
    }

    fn begin_preparing(&mut self, id: Id, node: &NodeReport) {
        let (target, step) = (self.field.terrain.name(id), usize::from(self.field.seats[id].step));
        let earlier = self.scene.outcome(target, self.field.rollout.id()).cloned().unwrap_or_default();
        // Only a person's retry gets a node here after a failure.
        let rejection = self.field.rules.steps[step].file.as_ref().and_then(|file| node.rejection_of(file));
        let forgives = rejection.filter(|_| earlier.state == WorkState::Failed).map(|it| it.at);
        let attempt = self.status.attempt();
        let work = Work {
            state: WorkState::Resting,
            step,
            attempt,
            since: Some(self.now),
            prepare: Some(Preparation { step, attempt, since: self.now, forgives }),
            message: String::new(),
            is_outage: false,
            ..earlier
        };
        self.record(target, work);
    }

    /// The outcome, or `Err` while the node is at it.
    fn preparing(&mut self, target: &str, work: &Work, order: &Preparation, node: &NodeReport) -> Result<Work, ()> {
        let (rollout, now, timeout) = (self.field.rollout, self.now, self.field.rules.prepare_timeout);
        let file = self.field.rules.steps[order.step].file.as_ref().ok_or(())?;
        let connected = self.scene.world.reports.get(&Key::global(target)).and_then(|it| it.connection.since);
        let deadline = order.since.max(connected.max(self.scene.deaf_at).unwrap_or_default()).plus(timeout);
        let why = match Some(node.status).filter(|_| node.request == order.id(rollout.id())) {
            _ if is_prepared(node, order, rollout, file) => {
                return Ok(Work { state: WorkState::Done, since: Some(now), ..work.clone() });
            }
            Some(status) if status.is_failure() => format!("{status}: {}: {}", node.failure, node.reason),
            Some(UpgradeStatus::None)
                if let Some(revert) = node.revert.as_ref().filter(|it| it.began >= Some(order.since)) =>
            {
                revert.sentence()
            }
            Some(UpgradeStatus::None) => "its upgrade status was reset".into(),
            _ if now > deadline => format!("not prepared within {}: {}", brief(timeout), progress(node)),
            _ => {
                self.out.wake = self.out.wake.into_iter().chain([deadline.plus(1)]).min();
                return Err(());
            }
        };
        let (message, attempt) = (clip(&why, MAX_MESSAGE_BYTES).into(), self.status.attempt());
        Ok(Work { state: WorkState::Failed, since: Some(now), attempt, message, ..work.clone() })
    }

    /// A node may leave the image after it has confirmed it, as during its stage's soak.
    fn relapse(&self, work: &Work, node: &NodeReport) -> Option<Work> {
        let file = self.field.rules.steps.get(work.step)?.file.as_ref().filter(|_| work.touched)?;
        let revert = node.revert.as_ref().filter(|it| it.from.digest == file.digest && !node.running.holds(file))?;
        let (message, attempt) = (clip(&revert.sentence(), MAX_MESSAGE_BYTES).into(), self.status.attempt());
        Some(Work { state: WorkState::Failed, since: Some(self.now), attempt, message, ..work.clone() })
    }

    /// A node that failed by its silence may come back later, and say why.
    fn late_revert(&self, id: Id, work: &Work, node: &NodeReport, limits: &mut Limits) -> Option<Work> {
        let is_of_it = |it: &&Revert| {
            work.touched && it.began <= work.since && it.began >= work.prepare.as_ref().map(|it| it.since)
        };
        let revert = node.revert.as_ref().filter(is_of_it).filter(|_| !work.message.contains("reverted, because"))?;
        let (sentence, is_outage) = trial::blame(revert, "", id, self.scene, limits);
        let message = clip(&format!("{}; then {sentence}", clip(&work.message, 150)), MAX_MESSAGE_BYTES).into();
        Some(Work { message, is_outage, ..work.clone() })
    }
}

/// What a node that has an order to prepare is doing.
pub(super) fn progress(node: &NodeReport) -> String {
    format!("{} {}", node.status, node.headline()).trim_end().into()
}

/// What a node's agent is told, besides its grant. `outcomes` are the node's.
pub fn node_orders<'a>(
    node: &ManagedNode,
    outcomes: impl IntoIterator<Item = (&'a String, &'a Work)>,
    scene: &Scene,
) -> NodeOrders {
    let outcomes = Vec::from_iter(outcomes);
    let order_of = |rollout: &Rollout| {
        let (work, options) = (outcomes.iter().find(|(uid, _)| *uid == rollout.id())?.1, &rollout.spec.images);
        // A node that is through preparing keeps its order, and so goes on serving the others.
        let is_open = work.state == WorkState::Resting || work.state == WorkState::Done && !work.touched;
        let order = work.prepare.as_ref().filter(|_| is_open && !rollout.status.undoing)?;
        let PinnedStep { step, file, .. } = rollout.status.pinned.get(order.step)?;
        let image = scene.images.get(&Key::global(&step.image));
        let mut file = file.clone()?;
        // The image may have been signed since it was pinned.
        let is_same =
            |it: &&ImageFile| (&it.digest, &it.version, &it.boards) == (&file.digest, &file.version, &file.boards);
        if let Some(latest) = image.and_then(|it| it.status.file.as_ref()).filter(is_same) {
            file.signature.clone_from(&latest.signature);
        }
        Some(PrepareOrder {
            id: order.id(rollout.id()),
            rollout: rollout.key().to_string(),
            image: step.image.clone(),
            file,
            allow_downgrade: step.allow_downgrade,
            allow_wrong_board: step.allow_wrong_board,
            forgives: order.forgives,
            transfer: Transfer {
                transport: options.transport,
                tracker: image.map(|image| image.status.tracker.clone()).unwrap_or_default(),
                attempts: options.attempts.unwrap_or(DEFAULT_ATTEMPTS),
                retries: options.retries,
                download_limit: options.download_limit,
                upload_limit: options.upload_limit,
                max_connections: options.max_connections,
                torrent_seconds: options.torrent_timeout.as_ref().and_then(|span| span.seconds().ok()),
            },
        })
    };
    let orders = flashers(scene).filter_map(|it| Some(((it.spec.standing, it.created()), order_of(it)?)));
    let (hubs, network) = scene.contacts_of(node.name());
    NodeOrders {
        hubs: hubs.to_vec(),
        network: network.cloned(),
        prepare: orders.min_by_key(|(rank, _)| *rank).map(|(_, order)| order),
        reset: node.annotation(RESET).unwrap_or_default().into(),
        forgives: node.annotation(FORGIVE).and_then(Time::parse),
        config: scene.configs.get(node.name()).cloned(),
    }
}
