//! Lets the gate sit, and stores its ledger.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use waveguide_api::Time;
use waveguide_api::resources::*;
use waveguide_image::crash;
use waveguide_planner::gate;
use waveguide_planner::limits::Waiver;

use super::{Backend, Engine, RETRY, written};

impl<B: Backend> Engine<B> {
    pub(super) async fn admit(&mut self) {
        let settled = gate::sit(&self.back.scene(&self.view, &self.ledger), &mut self.survey, Time::now());
        settled.wake.into_iter().for_each(|wake| self.wake_in(wake.from_now()));
        if settled.held != self.held {
            self.held = settled.held;
            self.wake_in(Duration::ZERO);
        }
        let called = settled.calls.iter().filter(|(target, call)| self.calls.get(*target) != Some(call));
        self.urgent.extend(called.map(|(target, _)| target.clone()));
        self.calls = settled.calls;
        self.shared.metrics.grants.set(settled.ledger.grants.len() as i64);
        // Without its CRD, on an OCM hub, the upgrades' own statuses are the record.
        let is_stored = self.shared.tables.ledgers.is_served();
        if settled.ledger == self.ledger.spec && (self.ledger.metadata.resource_version.is_some() || !is_stored) {
            return;
        }
        // An override is on record before it takes effect. A write that fails leaves an entry too many.
        for (rollout, target, waiver) in settled.waived {
            let passes = if waiver == Waiver::All { "all" } else { "impossible" };
            let entry = json!({"verb": "override", "kind": rollout.kind, "targets": [target], "passes": passes});
            self.shared.audit.record(&format!("rollout:{}", rollout.key()), entry);
        }
        self.store_ledger(settled.ledger).await;
    }

    /// Says whether that worked.
    pub(super) async fn store_ledger(&mut self, spec: Grants) -> bool {
        let next = Ledger { metadata: self.ledger.metadata.clone(), spec, ..Ledger::default() };
        let saved = match self.shared.tables.ledgers.is_served() {
            true => written(&self.shared, "the ledger", self.shared.tables.ledgers.store(next).await),
            false => Some(Arc::new(next)),
        };
        let Some(saved) = saved else {
            self.note_gap();
            self.wake_in(RETRY);
            return false;
        };
        crash::point("hub-wrote");
        self.audit_grants(&saved.spec);
        self.adopt(saved);
        self.wake_in(Duration::ZERO);
        true
    }

    fn audit_grants(&self, new: &Grants) {
        let mut entries = BTreeMap::<_, Vec<&String>>::new();
        for (verb, these, others) in [("grant", new, &self.ledger.spec), ("revoke", &self.ledger.spec, new)] {
            let in_force = |grant: &&Grant| grant.state != GrantState::Revoked;
            for (target, grant) in these.grants.iter().filter(|(_, grant)| in_force(grant)) {
                if others.grants.get(target).filter(in_force).is_none_or(|other| other.id != grant.id)
                    && let Some(holder) = these.holders.get(&grant.holder)
                {
                    entries.entry((verb, holder.rollout.key())).or_default().push(target);
                }
            }
        }
        for ((verb, rollout), targets) in entries {
            self.shared.audit.record(&format!("rollout:{rollout}"), json!({"verb": verb, "targets": targets}));
        }
    }
}
