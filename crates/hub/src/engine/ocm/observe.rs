//! `--observe`: says what a hub that took over now would do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_planner::ocm::{self, Op};
use waveguide_planner::sources::Wants;
use waveguide_planner::{Scene, Survey, World, cgu, gate, ibgu, rollout, some};

use super::{Ocm, mirror};
use crate::engine::{Backend, Engine};

const PAUSE: Duration = Duration::from_millis(250);
/// From a new upgrade to its first enforcement takes this many rounds.
const ROUNDS: usize = 2;

impl Engine<Ocm> {
    pub(super) async fn observe(&mut self) {
        self.take_changes();
        self.unassigned.clear();
        let mut lines = Vec::from_iter(self.contacts().iter().map(|upgrade| {
            format!(
                "create the ClusterGroupUpgrade {} with the policies [{}]",
                upgrade.key(),
                upgrade.spec.managed_policies.join(" ")
            )
        }));
        for group in self.shared.tables.groups.all() {
            let next = ibgu::decide(&group, &self.world(), Time::now()).next;
            let name = next.map(|item| Key::new(group.ns(), ibgu::upgrade_name(&group, item)));
            lines.extend(name.map(|name| format!("create the ClusterGroupUpgrade {name} and its templates")));
        }
        let mut wants = Wants::new();
        let stored = self.shared.tables.ledgers.get(&Key::global(SINGLETON)).unwrap_or_default();
        lines.extend(rehearse(
            &self.back.scene(&self.view, &stored),
            mirror(&self.view),
            &mut self.survey,
            &mut wants,
            Time::now(),
        ));
        self.fetch(wants);
        let (before, mut now) = (self.back.said.take().unwrap_or_default(), BTreeSet::new());
        for line in lines {
            if !before.contains(&line) && !now.contains(&line) {
                tracing::info!("would {line}");
            }
            now.insert(line);
        }
        self.back.said = Some(now);
        self.shared.metrics.leader.set(0);
        self.measure(&self.totals());
        tokio::time::sleep(PAUSE).await;
    }
}

/// Plays the first rounds in memory. Each line follows the word "would".
fn rehearse(scene: &Scene, mirror: &ocm::Mirror, survey: &mut Survey, wants: &mut Wants, now: Time) -> Vec<String> {
    let (mut upgrades, mut ledger) = (scene.world.upgrades.clone(), ocm::take_over(scene, mirror));
    let (before, mut held, mut lines) = (ledger.clone(), gate::Held::new(), Vec::new());
    for _ in 0..ROUNDS {
        let staged = Scene { world: World { upgrades: &upgrades, ledger: &ledger, ..scene.world }, ..*scene };
        let mut next = upgrades.clone();
        for (key, old) in upgrades.iter().filter(|(_, it)| !it.is_deleting() && !it.status.is_closed()) {
            let mut decision = cgu::decide_in(old, &staged, &held, now);
            wants.append(&mut decision.wants);
            lines.extend(decision.writes.iter().map(describe));
            lines.extend(changes(old, &decision));
            next.insert(key.clone(), Arc::new(ClusterGroupUpgrade { status: decision.status, ..(**old).clone() }));
        }
        upgrades = next;
        let staged = Scene { world: World { upgrades: &upgrades, ledger: &ledger, ..scene.world }, ..*scene };
        gate::Settlement { ledger, held, .. } = gate::sit(&staged, survey, now);
    }
    for (target, grant) in ledger.grants.iter().filter(|(_, grant)| grant.state == GrantState::Active) {
        let had = before.grants.get(target).filter(|it| it.id == grant.id).map_or(&[][..], |it| &it.steps);
        let Some(holder) = ledger.holders.get(&grant.holder) else { continue };
        let new = grant
            .steps
            .iter()
            .filter(|step| !had.contains(step))
            .filter_map(|step| Key::from_dotted(holder.steps.get(*step)?));
        lines.extend(
            new.filter(|key| scene.world.policies.contains_key(key))
                .map(|policy| format!("enforce {policy} on {target} for the {}", holder.rollout)),
        );
    }
    let staged = Scene { world: World { upgrades: &upgrades, ledger: &ledger, ..scene.world }, ..*scene };
    for upgrade in upgrades.values() {
        let refused = held.get(upgrade.id()).into_iter().flatten();
        lines.extend(refused.map(|(target, reason)| format!("hold back {target} in {}: {reason}", upgrade.key())));
    }
    for old in scene.rollouts.values().filter(|it| !it.is_deleting()) {
        let notices = rollout::review(old, &staged, survey, now, true).notices;
        lines.extend(notices.into_iter().map(|notice| format!("announce: {}", notice.note)));
    }
    lines.extend(ocm::chores(&staged, mirror).iter().flat_map(|chores| &chores.writes).map(describe));
    lines
}

fn describe(ocm::Write { kind, key, op, .. }: &ocm::Write) -> String {
    let (verb, body) = match op {
        Op::Create(body) => ("create", body),
        Op::Patch(body) => ("update", body),
        Op::Delete => return format!("delete the {kind} {key}"),
    };
    if ![Placement::KIND, PlacementRule::KIND].contains(kind) {
        return format!("{verb} the {kind} {key}");
    }
    let spec = &serde_json::from_str::<serde_json::Value>(body.get()).unwrap_or_default()["spec"];
    let values = &spec["predicates"][0]["requiredClusterSelector"]["labelSelector"]["matchExpressions"][0]["values"];
    let names = [values, &spec["clusters"]].into_iter().filter_map(|it| it.as_array()).flatten();
    format!(
        "{verb} the {kind} {key} with the clusters [{}]",
        some(names.filter_map(|it| it.as_str().or(it["name"].as_str())))
    )
}

fn changes(old: &ClusterGroupUpgrade, new: &cgu::Decision) -> Vec<String> {
    let (key, mut lines) = (old.key(), Vec::new());
    if new.status.remediation_plan != old.status.remediation_plan {
        let batches = new.status.remediation_plan.iter().map(|batch| format!("[{}]", some(batch)));
        lines.push(format!("plan {key} as {}", some(batches)));
    }
    let said = |it: &waveguide_api::Condition| format!("{}={} ({}): {}", it.r#type, it.status, it.reason, it.message);
    let had = BTreeSet::from_iter(old.status.conditions.iter().map(said));
    lines.extend(
        new.status.conditions.iter().map(said).filter(|it| !had.contains(it)).map(|it| format!("set on {key} {it}")),
    );
    lines.extend(
        new.edits
            .iter()
            .map(|(cluster, edits)| format!("patch the ManagedCluster {cluster}: {}", cgu::edit_patch(edits))),
    );
    lines.extend(new.notices.iter().map(|notice| format!("announce: {}", notice.note)));
    lines
}
