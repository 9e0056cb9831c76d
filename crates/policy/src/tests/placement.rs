use std::collections::BTreeMap;
use std::sync::Arc;

use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};

use super::parse;
use crate::place::*;

fn fleet() -> Clusters {
    let tainted = |name, key, effect| {
        format!(
            "{{metadata: {{name: {name}}}, spec: {{taints: [{{key: {key}, effect: {effect}, timeAdded: '1970-01-01T00:00:00Z'}}]}}}}"
        )
    };
    let clusters = [
        "{metadata: {name: a, labels: {env: prod, name: a}}, status: {clusterClaims: [{name: region, value: eu}]}}"
            .into(),
        format!("{{metadata: {{name: b, labels: {{env: dev, {CLUSTER_SET_LABEL}: lab}}}}}}"),
        tainted("closed", "full", "NoSelectIfNew"),
        tainted("offline", TAINT_UNREACHABLE, "NoSelect"),
        "{metadata: {name: going, deletionTimestamp: '2026-01-01T00:00:00Z'}}".into(),
    ];
    clusters
        .iter()
        .map(|text| parse::<ManagedCluster>(text))
        .map(|cluster| (cluster.key(), Arc::new(cluster)))
        .collect()
}

fn placer(spec: &str, earlier: &[&str]) -> Placer {
    let sets = [
        "{metadata: {name: global}, spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}}",
        "metadata: {name: lab}",
    ];
    let earlier = earlier.iter().map(|name| (name.to_string(), Fit::Chosen)).collect();
    let mut placer =
        Placer::of_placement(&parse(&format!("spec: {{{spec}}}")), &sets.map(|set| Arc::new(parse(set))), earlier);
    placer.reconsider(&fleet(), None, Time(10));
    placer
}

fn chosen(placer: &Placer) -> String {
    Vec::from_iter(placer.chosen().cloned()).join(" ")
}

#[test]
fn placements_choose_as_ocm_does() {
    let only = |selector: &str| format!("predicates: [{{requiredClusterSelector: {{{selector}}}}}]");
    for (spec, earlier, expected) in [
        (String::new(), &[][..], "a b"),
        (String::new(), &["closed"], "a b closed"),
        ("clusterSets: [lab]".into(), &[], "b"),
        ("numberOfClusters: 1".into(), &[], "a"),
        ("numberOfClusters: 1".into(), &["b"], "b"),
        ("tolerations: [{operator: Exists}]".into(), &[], "a b closed offline"),
        (only("labelSelector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}"), &[], "b"),
        (only("claimSelector: {matchExpressions: [{key: region, operator: In, values: [eu]}]}"), &[], "a"),
        (only(r#"celSelector: {celExpressions: ['managedCluster.metadata.labels["env"].matches("^d")']}"#), &[], "b"),
        (only("celSelector: {celExpressions: ['1 +']}"), &["b"], "b"),
    ] {
        assert_eq!(chosen(&placer(&spec, earlier)), expected, "{spec}");
    }
}

#[test]
fn a_toleration_runs_out_and_leaves_an_offline_cluster_dormant() {
    let mut placer = placer(&format!("tolerations: [{{key: {TAINT_UNREACHABLE}, tolerationSeconds: 30}}]"), &[]);
    assert_eq!((chosen(&placer).as_str(), placer.wake), ("a b offline", Some(Time(30))));
    assert_eq!(placer.reconsider(&fleet(), Some(&Default::default()), Time(30)), ["offline"]);
    assert_eq!(placer.fits["offline"], Fit::Dormant);
}

#[test]
fn a_placement_with_no_bound_set_says_so() {
    let mut placer = Placer::of_placement(&Placement::default(), &[], BTreeMap::new());
    placer.reconsider(&fleet(), None, Time(0));
    assert_eq!(
        (chosen(&placer).as_str(), placer.conditions("x")[1].reason.as_str()),
        ("", "NoManagedClusterSetBindings")
    );
}

#[test]
fn rules_know_no_taints_and_match_the_name_label() {
    for (spec, expected) in [
        ("", "a b closed offline"),
        ("clusters: [{name: a}, {name: b}], clusterSelector: {matchLabels: {env: dev}}", "a"),
    ] {
        let mut placer = Placer::of_rule(&parse(&format!("spec: {{{spec}}}")), BTreeMap::new());
        placer.reconsider(&fleet(), None, Time(0));
        assert_eq!(chosen(&placer), expected);
    }
}

#[test]
fn restricted_bindings_only_override_and_exclusions_stay_in_their_set() {
    let binding = |placement: &str, subject: &str, more: &str| -> PlacementBinding {
        parse(&format!(
            "{{metadata: {{name: b, namespace: ns}}, placementRef: {{apiGroup: {CLUSTER_GROUP}, kind: Placement, name: {placement}}},
              subjects: [{{apiGroup: {POLICY_GROUP}, {subject}}}], {more}}}"
        ))
    };
    let set: PolicySet = parse("spec: {policies: [p], exclusions: [{policyName: p, clusterNames: [b, c]}]}");
    let bindings = [
        binding("abc", "kind: PolicySet, name: s", ""),
        binding("c", "kind: Policy, name: p", ""),
        binding(
            "abd",
            "kind: Policy, name: p",
            "subFilter: restricted, bindingOverrides: {remediationAction: enforce}",
        ),
    ];
    let links = Links::new(&bindings, |_| Some(&set));
    let enforced = |cluster| {
        let fit = |placer: &str| placer.rsplit('/').next().unwrap().contains(cluster).then_some(Fit::Chosen);
        Placed::by(&links.policies[&Key::new("ns", "p")], cluster, fit).map(|placed| placed.enforce)
    };
    assert_eq!(["a", "b", "c", "d"].map(enforced), [Some(true), None, Some(false), None]);
}

#[test]
fn a_copy_spells_out_dependencies_and_its_revision_ignores_metadata() {
    let on = |kind, name, verdict| {
        format!("{{apiVersion: {POLICY_GROUP}/v1, kind: {kind}, name: {name}, compliance: {verdict}}}")
    };
    let template = |name, extra| {
        format!(
            "{{extraDependencies: [{extra}], objectDefinition: {{apiVersion: {POLICY_GROUP}/v1, kind: ConfigurationPolicy, metadata: {{name: {name}}}}}}}"
        )
    };
    let mut policy: Policy = parse(&format!(
        "{{metadata: {{name: p, namespace: ns, labels: {{a: b}}}}, spec: {{dependencies: [{}], policy-templates: [{}, {}]}}}}",
        on("PolicySet", "s", "Compliant"),
        template("one", String::new()),
        template("two", on("Policy", "m", "NonCompliant")),
    ));
    let first = copy(&policy, |_| Some(vec!["m".into()]));
    assert_eq!(first.templates[0].extra_dependencies[0].name, "ns.m");
    assert_eq!(Vec::from_iter(first.errors.keys()), ["1"]);
    policy.spec.copy_policy_metadata = Some(false);
    let second = copy(&policy, |_| Some(vec!["m".into()]));
    assert_eq!((second.revision, second.labels.len(), first.labels.len()), (first.revision, 0, 1));
}

#[test]
fn a_set_has_no_verdict_while_a_member_has_none() {
    let mut members =
        vec![("a", Member::Judged(Some(Compliance::NonCompliant))), ("b", Member::Disabled), ("c", Member::Deleted)];
    assert_eq!(
        set_status(&members),
        (Some(Compliance::NonCompliant), "Disabled policies: b; Deleted policies: c".into())
    );
    members.push(("d", Member::Judged(None)));
    assert_eq!(set_status(&members).0, None);
}
