//! Whether a target is healthy, and when one that failed has recovered.

use std::collections::BTreeSet;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time, clip};

use crate::assignment::Outcomes;
use crate::{Presence, ProbeKey, Scene, Verdict};

pub const MAX_MESSAGE_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Good {
        /// The last sign of trouble, though it has passed.
        last_lapse: Option<Time>,
        /// How recent the evidence is.
        shown_at: Time,
    },
    /// The hub has just started, or the checks have not answered.
    Unknown,
    Bad(String),
    /// It complies, and a health check fails.
    Failing(String),
}

/// Why a target does not comply. With `before`, the last violation before that time is preferred to the latest.
pub(super) fn complaint(verdict: &PolicyReport, before: Option<Time>) -> String {
    let failing = verdict.details.iter().find(|it| it.compliant != Some(Compliance::Compliant));
    let detail = failing.map(|template| {
        let then = template.history.iter().find(|entry| entry.last_timestamp < before);
        let then = then.map(|entry| entry.message.as_str()).filter(|message| message.starts_with("NonCompliant"));
        format!(": {}", then.unwrap_or(template.message()))
    });
    let policy = Key::from_dotted(&verdict.name).unwrap_or_default();
    clip(&format!("it does not comply with {policy}{}", detail.unwrap_or_default()), MAX_MESSAGE_BYTES).into()
}

/// Judges a target for one Rollout, and notes the checks that this needs.
pub(super) struct Doctor<'a> {
    pub rollout: &'a Rollout,
    pub scene: &'a Scene<'a>,
    pub now: Time,
    pub wanted: &'a mut BTreeSet<ProbeKey>,
}

impl Doctor<'_> {
    /// `verdicts` are those that must be Compliant.
    pub fn examine<'r>(
        &mut self,
        target: &str,
        occasion: String,
        verdicts: impl IntoIterator<Item = &'r PolicyReport>,
    ) -> Health {
        let (presence, Some(report)) = self.scene.world.heard(target) else {
            return Health::Bad("it has not joined".into());
        };
        match presence {
            Presence::Live => {}
            Presence::Unknown => return Health::Unknown,
            _ if report.connection.connected => return Health::Bad("its agent cannot reach its API server".into()),
            _ => return Health::Bad("it is silent".into()),
        }
        let node = report.observed.node.as_ref();
        if let Some(node) = node.filter(|node| !node.fault.is_empty()) {
            return Health::Bad(fault_in_words("its health command fails", &node.fault));
        }
        let mut last_lapse =
            report.connection.since.max(node.and_then(|node| node.last_lapse)).max(self.scene.jumped_at);
        for verdict in verdicts {
            if verdict.compliant != Some(Compliance::Compliant) {
                return Health::Bad(complaint(verdict, None));
            }
            last_lapse = last_lapse.max(verdict.last_lapse);
        }
        if self.rollout.spec.health_checks.is_empty() {
            return Health::Good { last_lapse, shown_at: self.now };
        }
        let key = ProbeKey { rollout: self.rollout.key(), target: target.into(), occasion };
        let probe = self.scene.probes.get(&key);
        self.wanted.insert(key);
        match probe.map(|probe| (probe, &probe.fault)) {
            None => Health::Unknown,
            Some((_, Some(fault))) => Health::Failing(clip(fault, MAX_MESSAGE_BYTES).into()),
            Some((probe, None)) => {
                Health::Good { last_lapse: last_lapse.max(probe.last_fault.map(|at| at.plus(1))), shown_at: probe.at }
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Aftercare {
    pub outcomes: Outcomes,
    pub probes: BTreeSet<ProbeKey>,
}

/// Finds the failed targets that are healthy again, and so no longer count as down. `targets` are those with an
/// outcome that is `unwell`.
pub fn aftercare<'a>(scene: &Scene, targets: impl IntoIterator<Item = &'a String>, now: Time) -> Aftercare {
    let (world, mut care) = (&scene.world, Aftercare::default());
    for target in targets.into_iter().filter(|it| world.presence(it) == Presence::Live) {
        let outcomes = scene.assignments.get(&Key::global(target)).into_iter().flat_map(|it| &it.outcomes);
        let holder = world.ledger.of(target).map(|(_, holder)| &holder.rollout.uid);
        for (uid, work) in outcomes.filter(|(uid, work)| work.unwell && Some(*uid) != holder) {
            let is_met = !matches!(world.verdict(target, &work.policy), Verdict::Failing | Verdict::Unknown)
                && (!work.update.as_ref().is_some_and(|it| it.is_open())
                    || world.platform(target).is_some_and(Platform::is_at_rest));
            let passes = |rollout: &Rollout| {
                let mut doctor = Doctor { rollout, scene, now, wanted: &mut care.probes };
                matches!(doctor.examine(target, "recovery".into(), []), Health::Good { .. })
            };
            if is_met && scene.rollouts.values().find(|it| it.id() == uid).map(|it| &**it).is_none_or(passes) {
                care.outcomes
                    .entry(target.clone())
                    .or_default()
                    .insert(uid.clone(), Work { unwell: false, ..work.clone() });
            }
        }
    }
    care
}
