//! The Placement and the binding that enforce one policy for one rollout.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::selector::Operator;
use waveguide_api::{Key, Labels, Object};

use super::mirror::Mirror;
use super::names::{Namer, RNAME};
use super::shelf::Shelf;
use super::write::{Chores, Wanted};

pub const FOR_POLICY: &str = "openshift-cluster-group-upgrades/forPolicy";
const TAINTS: [&str; 2] = [TAINT_UNAVAILABLE, TAINT_UNREACHABLE];

pub type Clusters<'a> = BTreeSet<&'a str>;

/// A Placement, or the PlacementRule that an older TALM made in its place.
pub trait Placer: Object {
    fn clusters(&self) -> Clusters<'_>;

    /// Whether it selects by the list of names and by nothing else.
    fn is_plain(&self) -> bool;

    /// As a merge patch.
    fn spec(clusters: &Clusters) -> Value;
}

impl Placer for Placement {
    fn clusters(&self) -> Clusters<'_> {
        let terms =
            self.spec.predicates.iter().flat_map(|it| &it.required_cluster_selector.label_selector.match_expressions);
        let by_name = terms.filter(|term| term.key == "name" && term.operator == Some(Operator::In));
        by_name.flat_map(|term| &term.values).map(String::as_str).collect()
    }

    fn is_plain(&self) -> bool {
        let [Predicate { required_cluster_selector: only }] = &self.spec.predicates[..] else { return false };
        let tolerates = |key: &&str| {
            self.spec.tolerations.iter().any(|it| it.key == *key && it.operator == Some(TolerationOperator::Exists))
        };
        matches!(&only.label_selector.match_expressions[..], [term] if term.key == "name" && term.operator == Some(Operator::In))
            && only.label_selector.match_labels.is_empty()
            && TAINTS.iter().all(tolerates)
    }

    fn spec(clusters: &Clusters) -> Value {
        let mut term = json!({"key": "name", "operator": "In"});
        if !clusters.is_empty() {
            term["values"] = json!(clusters);
        }
        json!({
            "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchExpressions": [term]}}}],
            "tolerations": TAINTS.map(|key| json!({"key": key, "operator": "Exists"})),
        })
    }
}

impl Placer for PlacementRule {
    fn clusters(&self) -> Clusters<'_> {
        self.spec.clusters.iter().map(|it| it.name.as_str()).collect()
    }

    /// A rule without names would choose every cluster.
    fn is_plain(&self) -> bool {
        self.spec.cluster_replicas == self.spec.clusters.is_empty().then_some(0)
    }

    fn spec(clusters: &Clusters) -> Value {
        match clusters.is_empty() {
            true => json!({"clusters": null, "clusterReplicas": 0}),
            false => {
                json!({"clusters": Vec::from_iter(clusters.iter().map(|name| json!({"name": name}))), "clusterReplicas": null})
            }
        }
    }
}

/// The pair's place and metadata.
struct Pair<'a> {
    key: Key,
    policy: &'a Key,
    labels: Labels,
    rname: String,
}

impl Chores {
    /// Makes the pair for a policy enforce it on these clusters. Gives the placer's kind and key.
    pub(super) fn enforce(
        &mut self,
        mirror: &Mirror,
        namer: Namer,
        policy: &Key,
        clusters: &Clusters,
    ) -> Option<(&'static str, Key)> {
        let desired = namer.placement(policy);
        let (key, mut labels) = (Key::new(&policy.namespace, namer.recorded(&desired)?), namer.labels());
        let app = if matches!(namer, Namer::Rollout(_)) { "waveguide" } else { "openshift-cluster-group-upgrades" };
        labels.extend([("app".into(), app.into()), ("velero.io/exclude-from-backup".into(), "true".into())]);
        let pair = Pair { key, policy, labels, rname: desired.entry() };
        // A rule needs no ManagedClusterSetBinding, so a Placement in its place might select nothing.
        let is_by_rule = mirror.rules.get(&pair.key).is_some()
            && match mirror.bindings.get(&pair.key) {
                Some(binding) => binding.placement_ref.kind == PlacementRule::KIND,
                None => mirror.placements.get(&pair.key).is_none(),
            };
        let kind = match is_by_rule {
            true => self.place(&mirror.rules, &mirror.bindings, &pair, clusters),
            false => self.place(&mirror.placements, &mirror.bindings, &pair, clusters),
        };
        Some((kind, pair.key))
    }

    fn place<T: Placer>(
        &mut self,
        placers: &Shelf<T>,
        bindings: &Shelf<PlacementBinding>,
        pair: &Pair,
        clusters: &Clusters,
    ) -> &'static str {
        let (Pair { key, policy, .. }, mut labels) = (pair, pair.labels.clone());
        labels.insert(FOR_POLICY.into(), policy.name.clone());
        let (stored, annotation) = (placers.get(key), Some((RNAME, pair.rname.as_str())));
        let has = stored.map(Placer::clusters).unwrap_or_default();
        let wanted = Wanted { key, labels: &labels, annotation, starts: !clusters.is_subset(&has) };
        if !wanted.is_met_by(stored.filter(|it| it.is_plain() && has == *clusters)) {
            self.put(stored, wanted, json!({"spec": T::spec(clusters)}));
        }

        let placement_ref = PlacementRef { api_group: T::GROUP.into(), kind: T::KIND.into(), name: key.name.clone() };
        let subjects =
            [Subject { api_group: POLICY_GROUP.into(), kind: Policy::KIND.into(), name: policy.name.clone() }];
        let is_right = |it: &&PlacementBinding| {
            (&it.placement_ref, &it.subjects[..], it.binding_overrides.remediation_action, it.sub_filter.as_str())
                == (&placement_ref, &subjects[..], Some(Action::Enforce), "restricted")
        };
        // Binding a placer that is being emptied must wait until it is empty.
        let (stored, wanted) =
            (bindings.get(key), Wanted { key, labels: &pair.labels, annotation, starts: !has.is_empty() });
        if !wanted.is_met_by(stored.filter(is_right)) {
            let overrides = json!({"remediationAction": "enforce"});
            let body = json!({"placementRef": placement_ref, "subjects": subjects, "bindingOverrides": overrides, "subFilter": "restricted"});
            self.put(stored, wanted, body);
        }
        T::KIND
    }

    /// Takes out of a placer the clusters that `keeps` rejects, and adds none.
    pub(super) fn narrow<T: Placer>(&mut self, placer: &T, keeps: impl Fn(&str) -> bool) {
        let has = placer.clusters();
        let left = Clusters::from_iter(has.iter().copied().filter(|name| keeps(name)));
        if left != has {
            self.patch(placer, json!({"spec": T::spec(&left)}), false);
        }
    }

    pub(super) fn remove_placer<T: Placer>(&mut self, placer: &T) {
        if !placer.is_deleting() {
            self.delete(placer);
        } else if placer.meta().finalizers.iter().flatten().next().is_some() {
            self.narrow(placer, |_| false);
        }
    }
}
