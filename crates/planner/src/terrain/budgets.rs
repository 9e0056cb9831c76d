//! Splits each DisruptionBudget's targets into domains.

use std::collections::BTreeMap;

use waveguide_api::Object;
use waveguide_api::amount::{Amount, Share};
use waveguide_api::resources::DisruptionBudget;

use super::{Id, Metadata, Terrain, labels};

#[derive(Debug)]
pub struct Budget {
    pub name: String,
    pub per: String,
    max_unavailable: Option<Share>,
    min_available: Option<Share>,
    pub max_domains: usize,
}

#[derive(Debug)]
pub struct Domain {
    pub budget: usize,
    /// The value of the budget's label.
    pub value: Option<String>,
    pub members: Vec<Id>,
}

impl Budget {
    /// How many may be down in a domain of this size.
    pub fn allows(&self, size: usize) -> usize {
        match (self.max_unavailable, self.min_available) {
            (Some(most), _) => most.limit(size),
            (_, Some(least)) => size.saturating_sub(least.rounded_up(size)),
            _ => size,
        }
    }
}

impl Terrain {
    pub(super) fn add_budget(&mut self, budget: &DisruptionBudget, all: &Metadata) {
        let (spec, name) = (&budget.spec, budget.name());
        let Some(selected) = self.covered(budget, &spec.selector, all) else { return };
        let mut domains = BTreeMap::<Option<&String>, Vec<Id>>::new();
        selected.into_iter().for_each(|id| domains.entry(labels(all[id]).get(&spec.per)).or_default().push(id));
        if let Some(unlabelled) = domains.get(&None).filter(|_| !spec.per.is_empty()) {
            let message = format!(
                "these targets lack the label {}, and so share one domain: {}; label them, or narrow the selector",
                spec.per,
                self.some(unlabelled)
            );
            self.find::<DisruptionBudget>(name, "spec.per", "MissingLabel", message);
        }
        for (value, members) in domains {
            members.iter().for_each(|id| self.targets[*id].domains.push(self.domains.len()));
            self.domains.push(Domain { budget: self.budgets.len(), value: value.cloned(), members });
        }
        let share = |amount: &Option<Amount>| amount.as_ref()?.share().ok();
        self.budgets.push(Budget {
            name: name.into(),
            per: spec.per.clone(),
            max_unavailable: share(&spec.max_unavailable),
            min_available: share(&spec.min_available),
            max_domains: spec.max_domains.unwrap_or(usize::MAX),
        });
    }

    /// Such as `DisruptionBudget one-per-site (site=oslo-1)`.
    pub fn describe_domain(&self, domain: usize) -> String {
        let (domain, budget) = (&self.domains[domain], &self.budgets[self.domains[domain].budget]);
        match &domain.value {
            Some(value) => format!("DisruptionBudget {} ({}={value})", budget.name, budget.per),
            None if budget.per.is_empty() => format!("DisruptionBudget {}", budget.name),
            None => format!("DisruptionBudget {} (no {} label)", budget.name, budget.per),
        }
    }
}
