//! A node's trial, as the hub sees it: when to acknowledge it, and what is to blame for a revert.

use waveguide_api::resources::*;
use waveguide_api::{Key, Time, clip};

use super::follow::{Next, Step};
use super::health::Health;
use super::roll_call::Watch;
use crate::limits::Limits;
use crate::terrain::Id;
use crate::{Presence, Scene};

impl Step<'_> {
    /// `None` once the node has confirmed the slot or the config. `health` is what the rollout's own checks say.
    pub(super) fn trial(&mut self, grant: &Grant, health: &Health, watch: &mut Watch) -> Option<Next> {
        let (node, id) = (self.scene.world.node(self.target), watch.limits.terrain.id(self.target));
        let Some((node, id)) = node.zip(id) else { return Some(self.wait_or_fail("it is silent")) };
        if let Some(next) = self.config_failure(grant, node) {
            return Some(next);
        }
        let joint = self.work.config.as_deref().filter(|it| it.members > 0).cloned();
        let well_since = self.work.config.as_mut().and_then(|own| {
            own.is_ready = false;
            own.well_since.take()
        });
        let awaited = match self.heard.answer.and_then(|answer| answer.commit) {
            Some(CommitState::Confirmed) if joint.as_ref().is_some_and(|it| !it.is_kept) => {
                "not all that change with it have confirmed".into()
            }
            Some(CommitState::Confirmed) => return None,
            Some(CommitState::Reverted) => {
                let revert = node.revert.clone().unwrap_or_default();
                let (message, is_outage) = blame(&revert, &self.work.message, id, self.scene, watch.limits);
                self.work.is_outage = is_outage;
                return Some(self.end(WorkState::Failed, &message));
            }
            Some(CommitState::Failed) if node.status == UpgradeStatus::None => {
                return Some(self.end(WorkState::Failed, "its upgrade status was reset before its reboot"));
            }
            Some(CommitState::Failed) => {
                return Some(self.end(WorkState::Failed, &format!("{}: {}", node.status, node.reason)));
            }
            _ if self.heard.presence == Presence::Unknown => return Some(Next::Stay(None)),
            _ if !self.heard.is_live() => return Some(self.wait_or_fail("it is silent")),
            Some(CommitState::OnTrial) if !self.work.acknowledged => match (self.absentees(id, grant, watch), health) {
                (Some(why), _) => why,
                (None, Health::Bad(why) | Health::Failing(why)) => why.clone(),
                (None, Health::Unknown) => "its health checks have not answered".into(),
                (None, Health::Good { last_lapse, .. })
                    if let Some(own) = self.work.config.as_mut()
                        && let Some(end) = super::configs::soak(own, well_since, *last_lapse, self.now) =>
                {
                    self.work.message = format!("it soaks until {end}");
                    return Some(Next::Stay(Some(end)));
                }
                (None, Health::Good { .. }) if joint.is_some() => {
                    self.work.config.iter_mut().for_each(|own| own.is_ready = true);
                    super::joint::awaited(self.target, grant, &self.scene.world)
                }
                (None, Health::Good { .. }) => {
                    self.work.acknowledged = true;
                    String::new()
                }
            },
            _ => return Some(self.wait_or_fail(&doing(node))),
        };
        self.work.message.clone_from(&awaited);
        Some(self.wait_or_fail(if awaited.is_empty() { "it has not confirmed its trial" } else { &awaited }))
    }

    /// What is not back of those behind the node, its neighbours and its links.
    fn absentees(&mut self, id: Id, grant: &Grant, watch: &mut Watch) -> Option<String> {
        let (world, terrain) = (&self.scene.world, watch.limits.terrain);
        let around = watch.around(id, grant, world);
        let silent = watch.call(around, self.work, world);
        if !silent.is_empty() {
            let since = if self.work.config.is_some() { "changed" } else { "booted" };
            return Some(format!("these are not back since it {since}: {}", terrain.some(&silent)));
        }
        let alive = world.observed(self.target)?.neighbours.as_ref()?.alive.as_ref()?;
        let counts_as_alive = |other: Id| {
            let name = terrain.name(other);
            let is_this =
                |link: &TopologyLink| [(&*link.a, &*link.b), (&link.b, &link.a)].contains(&(self.target, name));
            alive.iter().any(|it| terrain.called(it) == Some(other))
                || grant.dead_links.iter().any(|it| it == name)
                || self.rollout.spec.images.skip_links.iter().any(is_this)
        };
        let is_isolated = terrain.neighbours(id).next().is_some() && !terrain.neighbours(id).any(counts_as_alive);
        is_isolated.then(|| "none of its links is alive".into())
    }
}

/// What a node with a grant is doing.
pub(super) fn doing(node: &NodeReport) -> String {
    match node.config.as_ref().filter(|config| !config.doing.is_empty()) {
        _ if node.trial.is_some() => node.headline(),
        Some(config) => config.doing.clone(),
        None => "it has not begun its change".into(),
    }
}

/// Whether the hub has restarted since it gave the grant, or could not hear since the change began.
pub(super) fn hub_was_away(grant: &str, began: Option<Time>, scene: &Scene) -> bool {
    !grant.starts_with(&format!("{}-", scene.world.ledger.epoch)) || scene.deaf_at >= began
}

/// The revert in words, and whether an outage caused it. `awaited` is what the hub last held against the trial.
pub(super) fn blame(revert: &Revert, awaited: &str, id: Id, scene: &Scene, limits: &mut Limits) -> (String, bool) {
    let (terrain, began) = (limits.terrain, revert.began.unwrap_or(Time(i64::MAX)));
    let hub_was_away = hub_was_away(&revert.grant, Some(began), scene);
    let was_away = |other: &Id| {
        let report = scene.world.reports.get(&Key::global(terrain.name(*other)));
        report.is_some_and(|it| !it.connection.connected || it.connection.since >= Some(began))
    };
    let above = limits.place(id).map(|(shape, place)| {
        Vec::from_iter(shape.above(place).filter(|it| *it > 0).map(|it| shape.targets[it]).filter(was_away))
    });
    let (behind, mut above) = (limits.affected(id), above.unwrap_or_default());
    let ways = Vec::from_iter(terrain.neighbours(id).filter(|other| !behind.contains(other)));
    if above.is_empty() && !terrain.is_gateway(id) && ways.iter().all(was_away) {
        above = ways;
    }
    let outage = match revert.cause {
        RevertCause::NoHub if hub_was_away => "the hub was away".into(),
        RevertCause::NotAcknowledged if hub_was_away && awaited.is_empty() => "the hub was away".into(),
        RevertCause::NoHub if !above.is_empty() => format!("its way to the hub was down, at {}", terrain.some(&above)),
        RevertCause::NoHub if revert.is_outage => "its old image did not reach the hub either".into(),
        _ => return (revert.sentence(), false),
    };
    (format!("{}. That was in an outage: {outage}", clip(&revert.sentence(), 280)), true)
}

/// What the node says of itself, and whether a rollout blames its revert on an outage.
pub fn node_headline(node: &NodeReport, assignment: Option<&Assignment>) -> String {
    let revert = node.revert.as_ref().filter(|revert| node.headline() == revert.sentence());
    let is_of_it =
        |work: &&Work| work.is_outage && revert.is_some_and(|it| it.began.is_some() && it.began <= work.since);
    let blamed = assignment.into_iter().flat_map(|it| it.outcomes.values()).find(is_of_it);
    blamed.map_or_else(|| node.headline(), |work| work.message.clone())
}
