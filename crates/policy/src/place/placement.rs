//! Choosing clusters, for Placements and PlacementRules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::validate::Problems;
use waveguide_api::{Condition, Key, Object, Time};

use super::cel;

pub type Clusters = BTreeMap<Key, Arc<ManagedCluster>>;

/// How a placement regards a cluster that it wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// It would be chosen if it were online. It shows in no status, but keeps its policies: otherwise an outage
    /// would prune its objects, and a rollout would pass over it as done.
    Dormant,
    Chosen,
}

/// Names a Placement or PlacementRule among both kinds.
pub fn placer_id(kind: &str, key: &Key) -> String {
    format!("{kind}/{key}")
}

enum Rule {
    Placement {
        spec: PlacementSpec,
        sets: Vec<Arc<ManagedClusterSet>>,
        any_bound: bool,
        programs: Vec<Vec<::cel::Program>>,
    },
    Legacy(PlacementRuleSpec),
    /// What cannot be understood keeps its earlier choices, because an error is not an empty selection.
    Broken(String),
}

/// One placement and its current choices.
pub struct Placer {
    rule: Rule,
    pub fits: BTreeMap<String, Fit>,
    /// When a toleration runs out.
    pub wake: Option<Time>,
}

pub fn in_set(set: &ManagedClusterSet, cluster: &ManagedCluster) -> bool {
    let selector = &set.spec.cluster_selector;
    match selector.selector_type {
        Some(SetSelectorType::LabelSelector) => {
            selector.label_selector.as_ref().is_some_and(|labels| labels.matches(cluster.label_map()))
        }
        _ => cluster.label_map().get(CLUSTER_SET_LABEL).map_or("default", String::as_str) == set.name(),
    }
}

impl Placer {
    /// `bound` are the sets that are bound to the placement's namespace, and `fits` its earlier choices.
    pub fn of_placement(placement: &Placement, bound: &[Arc<ManagedClusterSet>], fits: BTreeMap<String, Fit>) -> Self {
        let spec = placement.spec.clone();
        let wanted = |set: &&Arc<ManagedClusterSet>| {
            spec.cluster_sets.is_empty() || spec.cluster_sets.iter().any(|name| name == set.name())
        };
        let sets = bound.iter().filter(wanted).cloned().collect();
        let sources =
            spec.predicates.iter().map(|predicate| &predicate.required_cluster_selector.cel_selector.cel_expressions);
        let programs: Result<_, _> =
            sources.map(|all| all.iter().map(|source| cel::compile(source)).collect()).collect();
        let rule = match (Problems::of(placement).first_error(), programs) {
            (Some(problem), _) => Rule::Broken(problem.to_string()),
            (_, Err(error)) => Rule::Broken(format!("celSelector: {error}")),
            (_, Ok(programs)) => Rule::Placement { spec, sets, any_bound: !bound.is_empty(), programs },
        };
        Self { rule, fits, wake: None }
    }

    pub fn of_rule(rule: &PlacementRule, fits: BTreeMap<String, Fit>) -> Self {
        let broken = Problems::of(rule).first_error().map(|problem| Rule::Broken(problem.to_string()));
        Self { rule: broken.unwrap_or_else(|| Rule::Legacy(rule.spec.clone())), fits, wake: None }
    }

    fn cap(&self) -> Option<usize> {
        let cap = match &self.rule {
            Rule::Placement { spec, .. } => spec.number_of_clusters,
            Rule::Legacy(spec) => spec.cluster_replicas,
            Rule::Broken(_) => None,
        };
        cap.map(|cap| cap.max(0) as usize)
    }

    pub fn chosen(&self) -> impl Iterator<Item = &String> {
        self.fits.iter().filter(|(_, fit)| **fit == Fit::Chosen).map(|(name, _)| name)
    }

    /// Looks again at the `changed` clusters, or at all, and returns those whose fit is now another.
    pub fn reconsider(&mut self, clusters: &Clusters, changed: Option<&BTreeSet<String>>, now: Time) -> Vec<String> {
        let expired = self.wake.is_some_and(|wake| wake <= now);
        if let Some(changed) = changed.filter(|changed| !expired && (self.cap().is_none() || changed.is_empty())) {
            let moved = changed.iter().filter(|name| {
                match clusters.get(&Key::global(*name)).and_then(|cluster| self.fit(cluster, now)) {
                    Some(fit) => self.fits.insert((*name).clone(), fit) != Some(fit),
                    None => self.fits.remove(*name).is_some(),
                }
            });
            return moved.cloned().collect();
        }
        self.wake = None;
        let mut fits: Vec<(String, Fit)> =
            clusters.values().filter_map(|c| Some((c.name().into(), self.fit(c, now)?))).collect();
        if let Some(cap) = self.cap() {
            fits.sort_by_key(|(name, fit)| std::cmp::Reverse((*fit, self.fits.get(name).copied())));
            fits.truncate(cap);
        }
        let old = std::mem::replace(&mut self.fits, fits.into_iter().collect());
        let names: BTreeSet<&String> = old.keys().chain(self.fits.keys()).collect();
        names.into_iter().filter(|name| old.get(*name) != self.fits.get(*name)).cloned().collect()
    }

    fn fit(&mut self, cluster: &ManagedCluster, now: Time) -> Option<Fit> {
        let earlier = self.fits.get(cluster.name()).copied();
        match &self.rule {
            _ if cluster.is_deleting() => None,
            Rule::Broken(_) => earlier,
            Rule::Legacy(spec) => fits_rule(spec, cluster),
            Rule::Placement { spec, sets, programs, .. } => {
                let passes = |(predicate, programs): (&Predicate, &Vec<_>)| {
                    passes(&predicate.required_cluster_selector, cluster) && cel::all_hold(programs, cluster)
                };
                let wanted = sets.iter().any(|set| in_set(set, cluster))
                    && (spec.predicates.is_empty() || spec.predicates.iter().zip(programs).any(passes));
                let mut fit = wanted.then_some(Fit::Chosen)?;
                for taint in &cluster.spec.taints {
                    match (taint.effect, tolerated_until(&spec.tolerations, taint, now)) {
                        (Some(TaintEffect::PreferNoSelect), _) => {}
                        (Some(TaintEffect::NoSelectIfNew), _) if earlier.is_some() => {}
                        (_, Some(FOREVER)) => {}
                        (_, Some(until)) if until > now => {
                            self.wake = Some(self.wake.map_or(until, |wake| wake.min(until)))
                        }
                        _ if taint.is_built_in() => fit = Fit::Dormant,
                        _ => return None,
                    }
                }
                Some(fit)
            }
        }
    }

    /// The two conditions of a Placement.
    pub fn conditions(&self, namespace: &str) -> [Condition; 2] {
        let unsatisfied = |reason, message: String| Condition::new(CONDITION_SATISFIED, false, reason, message);
        let (chosen, offline) = (self.chosen().count(), self.fits.len() - self.chosen().count());
        let satisfied = match &self.rule {
            Rule::Broken(why) => {
                let message = format!("{why}. Until that is fixed, it keeps the clusters that it had");
                return [
                    Condition::new(CONDITION_MISCONFIGURED, true, "Misconfigured", &message),
                    unsatisfied("Misconfigured", message),
                ];
            }
            Rule::Placement { any_bound: false, .. } => unsatisfied(
                "NoManagedClusterSetBindings",
                format!(
                    "No cluster set is bound to the namespace {namespace}, so no cluster is selected. Add a ManagedClusterSetBinding there, with spec.clusterSet: global for all clusters"
                ),
            ),
            Rule::Placement { spec, sets, .. } if sets.is_empty() => unsatisfied(
                "NoIntersection",
                format!(
                    "None of the cluster sets [{}] is bound to the namespace {namespace}. Add a ManagedClusterSetBinding there",
                    spec.cluster_sets.join(", ")
                ),
            ),
            _ if chosen == 0 && self.cap() != Some(0) => unsatisfied(
                "NoManagedClusterMatched",
                match offline {
                    0 => "No ManagedCluster matches any of the cluster predicate".into(),
                    _ => {
                        format!(
                            "Every matching cluster is offline ({offline} in all), and the Placement does not tolerate that"
                        )
                    }
                },
            ),
            _ => match self.cap().filter(|cap| chosen < *cap) {
                Some(cap) => {
                    unsatisfied("NotAllDecisionsScheduled", format!("{} cluster decisions unscheduled", cap - chosen))
                }
                None => Condition::new(
                    CONDITION_SATISFIED,
                    true,
                    "AllDecisionsScheduled",
                    "All cluster decisions scheduled",
                ),
            },
        };
        [
            Condition::new(CONDITION_MISCONFIGURED, false, "Succeedconfigured", "Placement configurations check pass"),
            satisfied,
        ]
    }
}

fn passes(selector: &ClusterSelector, cluster: &ManagedCluster) -> bool {
    let claim = |name: &str| {
        cluster.status.cluster_claims.iter().find(|claim| claim.name == name).map(|claim| claim.value.as_str())
    };
    selector.label_selector.matches(cluster.label_map())
        && selector.claim_selector.match_expressions.iter().all(|test| test.holds(claim(&test.key)))
}

const FOREVER: Time = Time(i64::MAX);

fn tolerated_until(tolerations: &[Toleration], taint: &Taint, now: Time) -> Option<Time> {
    let fitting = tolerations.iter().filter(|toleration| {
        (toleration.key.is_empty() || toleration.key == taint.key)
            && toleration.effect.is_none_or(|effect| Some(effect) == taint.effect)
            && (toleration.operator == Some(TolerationOperator::Exists) || toleration.value == taint.value)
    });
    fitting
        .map(|toleration| {
            toleration.toleration_seconds.map_or(FOREVER, |seconds| taint.time_added.unwrap_or(now).plus(seconds))
        })
        .max()
}

fn fits_rule(spec: &PlacementRuleSpec, cluster: &ManagedCluster) -> Option<Fit> {
    let wanted = match &spec.clusters[..] {
        [] => spec.cluster_selector.matches(cluster.label_map()),
        listed => listed.iter().any(|named| cluster.label_map().get("name") == Some(&named.name)),
    };
    let mut fit = wanted.then_some(Fit::Chosen)?;
    for filter in &spec.cluster_conditions {
        if Condition::find(&cluster.status.conditions, &filter.r#type).is_some_and(|has| has.status != filter.status) {
            fit = (filter.r#type == CONDITION_AVAILABLE && filter.status == "True").then_some(Fit::Dormant)?;
        }
    }
    Some(fit)
}
