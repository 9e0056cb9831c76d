use std::sync::Arc;

use futures::executor::block_on;
use serde_json::Value;
use waveguide_api::Time;
use waveguide_api::resources::*;

use super::parse;
use crate::*;

/// A cluster whose reads can be made to fail, and which may not serve a kind.
#[derive(Default)]
pub struct Flaky {
    pub inner: MemoryCluster,
    pub unreadable: &'static str,
    unserved: &'static str,
}

impl Cluster for Flaky {
    async fn resource(&mut self, version: &str, kind: &str, namespaced: bool) -> Result<Option<Resource>, ApiError> {
        Ok(self.inner.resource(version, kind, namespaced).await?.filter(|_| kind != self.unserved))
    }
    async fn get(&mut self, at: &Read) -> Result<Option<Value>, ApiError> {
        if at.name == self.unreadable { Err(Failure::Unavailable.because("timeout")) } else { self.inner.get(at).await }
    }
    async fn list(&mut self, at: &Read) -> Result<Vec<Value>, ApiError> {
        self.inner.list(at).await
    }
    async fn try_update(&mut self, at: &Read, object: &Value) -> Result<Option<Value>, ApiError> {
        self.inner.try_update(at, object).await
    }
    async fn try_create(&mut self, at: &Read, object: &Value) -> Result<(), ApiError> {
        self.inner.try_create(at, object).await
    }
    async fn create(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        self.inner.create(at, object).await
    }
    async fn update(&mut self, at: &Read, object: &Value) -> Result<Value, ApiError> {
        self.inner.update(at, object).await
    }
    async fn delete(&mut self, at: &Read, uid: &str) -> Result<(), ApiError> {
        self.inner.delete(at, uid).await
    }
}

#[derive(Default)]
pub struct Site {
    pub cluster: Flaky,
    pub evaluator: Evaluator,
    pub granted: bool,
    pub now: i64,
}

impl Site {
    pub fn with(objects: &[String]) -> Self {
        let mut site = Self::default();
        objects.iter().for_each(|object| site.put(object));
        site
    }

    pub fn put(&mut self, object: &str) {
        self.cluster.inner.insert(parse(object)).unwrap();
        self.evaluator.reads().cloned().collect::<Vec<_>>().iter().for_each(|read| self.evaluator.touch(read));
    }

    pub fn assign(&mut self, policies: &[Policy]) -> Vec<String> {
        let assigned = |policy: &Policy| Assigned {
            copy: Arc::new(place::copy(policy, |_| None)),
            action: policy.spec.remediation_action,
        };
        self.evaluator.assign(&Vec::from_iter(policies.iter().map(assigned)));
        self.pass()
    }

    pub fn pass(&mut self) -> Vec<String> {
        let granted = self.granted;
        block_on(self.evaluator.pass(
            &mut self.cluster,
            &Leave { read_only: false, granted: &|_| granted },
            Time(self.now),
        ));
        self.evaluator
            .reports()
            .iter()
            .flat_map(|report| &report.details)
            .map(|detail| detail.message().into())
            .collect()
    }

    fn first(&self) -> TemplateReport {
        self.evaluator.reports()[0].details[0].clone()
    }

    fn names(&self) -> Vec<&str> {
        self.cluster.inner.objects().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
    }
}

pub fn policy(name: &str, action: &str, spec: &str) -> Policy {
    parse(&format!(
        "{{metadata: {{name: {name}, namespace: ns}}, spec: {{remediationAction: {action}, policy-templates: [{{objectDefinition:
        {{apiVersion: policy.open-cluster-management.io/v1, kind: ConfigurationPolicy, metadata: {{name: {name}}}, spec: {{{spec}}}}}}}]}}}}"
    ))
}

pub fn map(metadata: &str, data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}, data: {{{data}}}}}")
}

pub fn one(compliance: &str, object: &str) -> String {
    format!("object-templates: [{{complianceType: {compliance}, objectDefinition: {object}}}]")
}

fn having(names: &[&str]) -> String {
    let template = |name| {
        format!(
            "{{complianceType: musthave, objectDefinition: {}}}",
            map(&format!("name: {name}, namespace: a"), "k: v")
        )
    };
    format!("object-templates: [{}]", Vec::from_iter(names.iter().map(template)).join(", "))
}

fn after(mut policy: Policy, other: &str) -> Policy {
    let dependency = format!("{{apiVersion: {POLICY_GROUP}/v1, kind: Policy, name: {other}, compliance: Compliant}}");
    policy.spec.dependencies.push(parse(&dependency));
    policy
}

#[test]
fn messages_are_those_of_ocm() {
    let live = [
        map("name: x, namespace: a, labels: {t: '1'}", "k: v"),
        map("name: z, namespace: a, labels: {t: '1'}", "k: w"),
        map("name: x, namespace: b", "k: v"),
        map("name: q, namespace: kube-system", ""),
    ];
    let all = "namespaceSelector: {include: ['*'], exclude: [kube-*]}";
    let selected = |kind: &str, label: &str, data: &str| {
        one(&format!("{kind}, objectSelector: {{matchLabels: {{t: '{label}'}}}}"), &map("namespace: a", data))
    };
    for (spec, expected) in [
        (
            format!("{all}, {}", one("musthave", &map("name: ' x '", "k: v"))),
            "Compliant; notification - configmaps [x] found as specified in namespaces: a, b",
        ),
        (
            format!("{all}, {}", one("MustHave", &map("name: z", "k: v"))),
            "NonCompliant; violation - configmaps [z] not found in namespace b; configmaps [z] found but not as specified in namespace a",
        ),
        (
            one("mustnothave", &map("name: x, namespace: a", "k: other")),
            "NonCompliant; violation - configmaps [x] found in namespace a",
        ),
        (
            one("musthave", &map("namespace: a", "k: w")),
            "Compliant; notification - configmaps [z] found as specified in namespace a",
        ),
        (
            one("musthave", &map("namespace: a", "k: none")),
            "NonCompliant; violation - configmaps found but not as specified in namespace a",
        ),
        (one("musthave", &map("namespace: c", "")), "NonCompliant; violation - configmaps not found in namespace c"),
        (
            one("mustnothave", &map("namespace: a", "")),
            "NonCompliant; violation - configmaps [x, z] found in namespace a",
        ),
        (
            selected("musthave", "1", "k: v"),
            "NonCompliant; violation - configmaps [z] found but not as specified in namespace a",
        ),
        (
            selected("musthave", "2", "k: v"),
            "Compliant; notification - No objects of kind ConfigMap were matched from the policy objectSelector",
        ),
        (
            selected("mustnothave", "1", "k: none"),
            "Compliant; notification - configmaps missing as expected in namespace a",
        ),
        (
            one("musthave", &map("name: x", "")),
            "NonCompliant; violation - namespaced object x of kind ConfigMap has no namespace specified from the policy namespaceSelector nor the object metadata",
        ),
        (
            one("musthave", "{kind: Pod}"),
            "NonCompliant; violation - The kind and apiVersion fields are required on the object template at index 0 in policy p",
        ),
        (
            one("mustnothave", &map("name: 7, namespace: a", "")),
            "NonCompliant; violation - invalid name, error: 7 is not a string; put it in quotes",
        ),
        (
            one("musthave", &map("name: x, annotations: {size: 10}", "")),
            "NonCompliant; violation - invalid annotation, error: contains non-string value in the map under key \"size\": 10 is of the type int64, expected string",
        ),
        (
            String::new(),
            "Compliant; notification - p contains no object templates to check, and thus has no violations",
        ),
        (
            format!("object-templates-raw: '{}'", &having(&["x"])[18..]),
            "Compliant; notification - configmaps [x] found as specified in namespace a",
        ),
        (
            format!(
                "customMessage: {{noncompliant: 'lacks {{{{ (index .Policy.status.relatedObjects 0).object.metadata.name }}}}'}}, {}",
                having(&["gone"])
            ),
            "NonCompliant; lacks gone",
        ),
    ] {
        assert_eq!(Site::with(&live).assign(&[policy("p", "inform", &spec)]), [expected], "{spec}");
    }
}

#[test]
fn a_grant_enforces_and_its_end_only_reports() {
    let mut site = Site::default();
    site.assign(&[
        policy("p", "inform", &having(&["x"])),
        policy("q", "enforce", &format!("remediationAction: InformOnly, {}", having(&["z"]))),
    ]);
    assert_eq!(site.names(), [""; 0]);
    site.granted = true;
    site.pass();
    assert_eq!(site.names(), ["x"]);
    let history = Vec::from_iter(site.first().history.into_iter().map(|entry| entry.message));
    assert_eq!(
        history,
        [
            "Compliant; notification - configmaps [x] found as specified in namespace a",
            "Compliant; notification - configmaps [x] was created successfully in namespace a",
            "NonCompliant; violation - configmaps [x] not found in namespace a",
        ]
    );
    site.granted = false;
    site.put(&map("name: x, namespace: a", "k: drift"));
    assert!(site.pass()[0].contains("found but not as specified"));
    let properties = &site.first().related_objects[0].properties;
    assert!(properties.diff.starts_with("# The difference is redacted"));
    assert_eq!(
        (properties.change, &properties.changed_fields[..]),
        (Some(Change::Update), &["data.k".to_string()][..])
    );
}

#[test]
fn a_diff_never_shows_a_secret_value() {
    let secret = |value| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: a}}, stringData: {{k: {value}}}}}")
    };
    let mut site = Site::with(&[secret("hunter2")]);
    site.assign(&[policy("p", "inform", &one("musthave, recordDiff: InStatus", &secret("swordfish")))]);
    let diff = &site.first().related_objects[0].properties.diff;
    assert!(diff.starts_with("--- a/s : existing\n+++ a/s : updated\n") && diff.contains("*** (after)"), "{diff}");
    assert!(!["hunter2", "swordfish", "aHVudGVyMg", "c3dvcmRmaXNo"].iter().any(|value| diff.contains(value)), "{diff}");
}

#[test]
fn pruning_takes_only_what_the_policy_created() {
    let pruning = |names| policy("p", "enforce", &format!("pruneObjectBehavior: DeleteIfCreated, {}", having(names)));
    let mut site = Site::with(&[map("name: old, namespace: a", "")]);
    site.assign(&[pruning(&["old", "one", "swapped", "two"])]);
    site.assign(&[pruning(&["old", "swapped", "two"])]);
    assert_eq!(site.names(), ["old", "swapped", "two"]);
    site.put(&map("name: swapped, namespace: a", "k: v"));
    site.evaluator = serde_json::from_value(serde_json::json!(site.evaluator)).unwrap();
    site.assign(&[]);
    assert_eq!(site.names(), ["old", "swapped"]);
}

#[test]
fn errors_and_inform_never_prune() {
    let pruning = |action, spec: &str| policy("p", action, &format!("pruneObjectBehavior: DeleteAll, {spec}"));
    let mut site = Site::default();
    site.assign(&[pruning("enforce", &having(&["x"]))]);
    site.cluster.unserved = "Widget";
    for broken in [
        "object-templates-raw: '['".into(),
        one("mustave", "{}"),
        one("mustnothave", "{apiVersion: a.b/v1, kind: Widget}"),
    ] {
        assert!(site.assign(&[pruning("enforce", &broken)])[0].starts_with("NonCompliant"));
        assert_eq!(site.names(), ["x"], "{broken}");
    }
    site.cluster.unreadable = "x";
    assert!(site.assign(&[pruning("enforce", &having(&["x"]))])[0].ends_with("at index [0]: timeout"));
    site.cluster.unreadable = "";
    site.assign(&[pruning("inform", &having(&["x"]))]);
    site.assign(&[]);
    assert_eq!(site.names(), ["x"]);
}

#[test]
fn a_dependent_waits_and_is_withdrawn_only_on_a_real_verdict() {
    let dependent = after(policy("a", "enforce", &format!("pruneObjectBehavior: DeleteAll, {}", having(&["x"]))), "b");
    let mut site = Site::default();
    let messages = site.assign(&[dependent, policy("b", "inform", &having(&["base"]))]);
    assert_eq!(messages[0], "Pending; Dependencies were not satisfied: 1 is still pending (Policy ns.b)");
    site.put(&map("name: base, namespace: a", "k: v"));
    site.pass();
    assert_eq!(site.names(), ["base", "x"]);
    site.cluster.unreadable = "base";
    site.put(&map("name: base, namespace: a", "k: drift"));
    assert!(site.pass()[0].starts_with("Pending"));
    assert_eq!(site.names(), ["base", "x"]);
    (site.cluster.unreadable, site.now) = ("", 100);
    site.pass();
    assert_eq!(site.names(), ["base"]);
}

#[test]
fn ignore_pending_counts_as_compliant_without_enforcing() {
    let mut waiting = after(policy("a", "enforce", &having(&["x"])), "other.b");
    waiting.spec.templates[0].ignore_pending = true;
    let mut site = Site::default();
    assert!(site.assign(&[waiting])[0].ends_with("(Policy other.b) but ignorePending is true"));
    assert_eq!((site.first().compliant, site.names().len()), (Some(Compliance::Compliant), 0));
}

#[test]
fn a_template_name_belongs_to_the_policy_that_had_it_first() {
    let (senior, mut junior) = (policy("z", "inform", ""), policy("z", "inform", ""));
    junior.metadata.name = Some("a".into());
    let mut site = Site::default();
    site.assign(std::slice::from_ref(&senior));
    assert_eq!(
        site.assign(&[junior, senior])[0],
        "NonCompliant; template-error; Template name must be unique. Policy template with kind: ConfigurationPolicy name: z already exists in policy ns.z"
    );
}

#[test]
fn an_interval_ignores_changes_but_not_new_namespaces() {
    let spec = format!(
        "evaluationInterval: {{noncompliant: 10s, compliant: never}}, namespaceSelector: {{include: ['?']}}, {}",
        one("musthave", &map("name: x", "k: v"))
    );
    let mut site = Site::with(&[map("name: x, namespace: a", "")]);
    site.assign(&[policy("p", "inform", &spec)]);
    site.put(&map("name: x, namespace: a", "k: v"));
    assert!(site.pass()[0].starts_with("NonCompliant"));
    site.now = site.evaluator.wake().unwrap().0;
    assert!(site.pass()[0].ends_with("due to spec.evaluationInterval.compliant being set to \"never\"."));
    assert_eq!((site.now, site.evaluator.wake()), (10, None));
    site.put("{apiVersion: v1, kind: Namespace, metadata: {name: b}}");
    assert!(site.pass()[0].ends_with("not found in namespace b"));
}

#[test]
fn two_policies_that_fight_slow_down() {
    let wanting = |name, value| policy(name, "enforce", &one("musthave", &map("name: x, namespace: a", value)));
    let mut site = Site::default();
    site.assign(&[wanting("p", "k: one"), wanting("q", "k: two")]);
    (0..5).for_each(|_| drop(site.pass()));
    let next = site.evaluator.wake().unwrap();
    assert!(next > Time(0));
    let verdicts =
        |site: &Site| Vec::from_iter(site.evaluator.reports().iter().map(|report| report.compliant.unwrap()));
    assert_eq!(verdicts(&site), [Compliance::NonCompliant, Compliance::Compliant]);
    site.now = next.0;
    site.assign(&[wanting("p", "k: one")]);
    assert_eq!(verdicts(&site), [Compliance::Compliant]);
}

#[test]
fn the_diff_of_a_recreation_shows_what_is_lost_and_no_secret() {
    let secret =
        |data| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: x, namespace: a}}, stringData: {{{data}}}}}");
    let mut site = Site::with(&[secret("k: old, other: kept")]);
    let wanted = format!("{}, recreateOption: Always, recordDiff: InStatus", secret("k: plain"));
    site.assign(&[policy("p", "inform", &one("musthave", &wanted))]);
    let properties = &site.first().related_objects[0].properties;
    assert_eq!(properties.changed_fields, ["data.k", "data.other", "metadata.uid"]);
    assert!(properties.diff.contains("-  other:") && !properties.diff.contains("plain"), "{}", properties.diff);
}
