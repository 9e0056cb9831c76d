//! What the agent has been told, and what that allows at an instant.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use waveguide_api::Time;
use waveguide_api::resources::*;
use waveguide_policy::Assigned;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inbox {
    /// The newest that any hub has shown.
    pub epoch: u64,
    pub orders: Orders,
    /// By hash, all that the orders name.
    pub content: BTreeMap<String, Arc<PolicyCopy>>,
    /// By hash, a cluster's ManifestWork, or a node's configs and tables of actions. One that is not granted is only compared, and never stored.
    #[serde(skip)]
    pub documents: BTreeMap<String, Arc<str>>,
}

/// Names a grant's latest step.
pub(crate) fn turn(grant: &GrantOrder) -> String {
    if grant.turn == 0 { grant.id.clone() } else { format!("{}/{}", grant.id, grant.turn) }
}

/// What to say of a grant, given what was said last. One that has stopped and is gone is still named, which saves the
/// hub a report for each.
pub fn settled(report: Option<GrantReport>, last: &mut Option<GrantReport>) -> Option<GrantReport> {
    *last = report.or(last.take().filter(|it| it.phase == Some(GrantPhase::Stopped)));
    last.clone()
}

impl Inbox {
    /// Takes newer orders and drops older ones. The error names content that is missing.
    pub fn accept(&mut self, orders: Orders, arrived: &BTreeMap<String, Arc<PolicyCopy>>) -> Result<(), String> {
        if orders.stamp > self.orders.stamp {
            let content = orders.policies.iter().map(|AssignedPolicy { content: hash, name, .. }| {
                Ok((hash.clone(), arrived.get(hash).or(self.content.get(hash)).ok_or(name)?.clone()))
            });
            self.content = content.collect::<Result<_, String>>()?;
            let named = orders.documents();
            self.documents.retain(|hash, _| named.contains(&hash));
            self.orders = orders;
        }
        Ok(())
    }

    pub fn wanted_config(&self) -> Option<&WantedConfig> {
        self.orders.node.as_ref()?.config.as_ref()
    }

    pub fn assigned(&self) -> Vec<Assigned> {
        let assigned = |policy: &AssignedPolicy| {
            Some(Assigned { copy: self.content.get(&policy.content)?.clone(), action: policy.action })
        };
        self.orders.policies.iter().filter_map(assigned).collect()
    }

    /// The grant's turn that the agent may begin now, if there is one that it has not begun. A hold keeps it from
    /// beginning, and stops nothing that has begun.
    pub fn beginning(&self, begun: &str, is_held: bool, now: Time) -> Option<String> {
        let is_running = self.phase(begun, now) == Some(GrantPhase::Running);
        self.orders.grant.as_ref().map(turn).filter(|turn| is_running && !is_held && turn != begun)
    }

    /// The grant, if the agent may act on it at this instant.
    pub fn in_force(&self, begun: &str, now: Time) -> Option<&GrantOrder> {
        self.orders
            .grant
            .as_ref()
            .filter(|grant| self.phase(begun, now) == Some(GrantPhase::Running) && turn(grant) == begun)
    }

    pub fn report(&self, begun: &str, now: Time) -> Option<GrantReport> {
        let (grant, phase) = (self.orders.grant.as_ref()?, self.phase(begun, now));
        Some(GrantReport {
            id: grant.id.clone(),
            phase,
            turn: grant.turn,
            unbegun: turn(grant) != begun,
            ..Default::default()
        })
    }

    /// `begun` is the last turn that the agent began.
    pub fn phase(&self, begun: &str, now: Time) -> Option<GrantPhase> {
        Some(match self.orders.grant.as_ref()? {
            grant if grant.revoked => GrantPhase::Stopped,
            _ if self.expiry(begun).is_some_and(|end| now >= end) => GrantPhase::Expired,
            _ => GrantPhase::Running,
        })
    }

    pub fn expiry(&self, begun: &str) -> Option<Time> {
        let grant = self.orders.grant.as_ref()?;
        grant.start_by.filter(|_| turn(grant) != begun).into_iter().chain(grant.deadline).min()
    }

    /// The revision of a policy that the begun grant has enforced at this instant.
    pub fn enforced(&self, policy: &str, begun: &str, now: Time) -> Option<&str> {
        let grant = self.in_force(begun, now)?;
        let assigned = self.orders.policies.iter().find(|assigned| assigned.name == policy)?;
        grant.enforce.contains(&assigned.name).then_some(&assigned.revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders(epoch: u64, sequence: u64) -> Orders {
        let policy =
            AssignedPolicy { name: "a.p".into(), content: "h".into(), revision: "r".into(), ..Default::default() };
        let (start_by, deadline) = (Some(Time(10)), Some(Time(20)));
        let grant =
            GrantOrder { id: "g".into(), enforce: vec!["a.p".into()], start_by, deadline, ..Default::default() };
        Orders { stamp: Stamp { epoch, sequence }, policies: vec![policy], grant: Some(grant), ..Orders::default() }
    }

    fn inbox() -> Inbox {
        let mut inbox = Inbox::default();
        inbox.accept(orders(2, 5), &[("h".into(), Arc::default())].into()).unwrap();
        inbox
    }

    #[test]
    fn older_and_incomplete_orders_change_nothing() {
        let mut held = inbox();
        held.accept(orders(1, 9), &BTreeMap::new()).unwrap();
        held.accept(orders(2, 4), &BTreeMap::new()).unwrap();
        let mut incomplete = orders(3, 0);
        incomplete.policies[0].content = "unsent".into();
        assert_eq!(held.accept(incomplete, &BTreeMap::new()), Err("a.p".into()));
        assert_eq!(held, inbox());
    }

    #[test]
    fn a_grant_has_a_start_by_time_and_a_deadline() {
        let mut inbox = inbox();
        assert_eq!(inbox.phase("", Time(9)), Some(GrantPhase::Running));
        assert_eq!(inbox.phase("", Time(10)), Some(GrantPhase::Expired));
        assert_eq!([19, 20].map(|now| inbox.enforced("a.p", "g", Time(now))), [Some("r"), None]);
        assert_eq!(inbox.enforced("a.other", "g", Time(0)), None);
        inbox.orders.grant.as_mut().unwrap().revoked = true;
        assert_eq!((inbox.enforced("a.p", "g", Time(0)), inbox.phase("g", Time(0))), (None, Some(GrantPhase::Stopped)));
    }
}
