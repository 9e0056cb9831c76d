//! Cluster templates in an evaluation, hub templates on a policy, and InstallPlans.

use serde_json::{Value, json};
use waveguide_api::resources::*;
use waveguide_api::{Key, Time};

use super::evaluation::{Site, map, one, policy};
use super::parse;
use crate::place::{self, Declared, Pattern};

const LOGIN: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: a, uid: u}, data: {key: aHVudGVyMg==}}";

fn stored(site: &Site, name: &str) -> Value {
    site.cluster.inner.objects().find(|object| object["metadata"]["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn a_look_up_is_read_again_when_it_changes_and_a_failed_one_prunes_nothing() {
    let mut site = Site::with(&[map("name: in, namespace: a", "k: one")]);
    let wanted = one("musthave", &map(r#"name: 'out-{{ fromConfigMap "a" "in" "k" }}', namespace: a"#, ""));
    site.assign(&[policy("p", "enforce", &format!("pruneObjectBehavior: DeleteAll, {wanted}"))]);
    site.put(&map("name: in, namespace: a", "k: two"));
    site.pass();
    assert!(stored(&site, "out-one").is_null() && !stored(&site, "out-two").is_null());
    site.cluster.unreadable = "in";
    site.put(&map("name: other, namespace: a", ""));
    let message = site.pass().remove(0);
    assert!(
        message.starts_with("NonCompliant; violation - failed to resolve the template {")
            && message.ends_with("timeout"),
        "{message}"
    );
    assert!(!stored(&site, "out-two").is_null());
}

#[test]
fn a_template_is_rendered_for_each_object_that_it_addresses() {
    let objects =
        ["name: x, namespace: a", "name: w, namespace: a", "name: x, namespace: b"].map(|it| map(it, "k: '1'"));
    let selecting = |metadata: &str, data: &str| {
        let object = map(metadata, data);
        format!(
            "namespaceSelector: {{include: ['?']}}, object-templates: [{{complianceType: musthave, objectSelector: {{}}, objectDefinition: {object}}}]"
        )
    };
    let mut site = Site::with(&objects);
    let data =
        r#"at: '{{ skipObject (eq .ObjectName "w") }}{{ .ObjectNamespace }}/{{ .ObjectName }}/{{ .Object.data.k }}'"#;
    site.assign(&[policy("p", "enforce", &selecting("", data))]);
    assert_eq!(
        Value::from_iter(site.cluster.inner.objects().map(|it| it["data"]["at"].clone())),
        json!([null, "a/x/1", "b/x/1"])
    );
    for (spec, message) in [
        (
            selecting("", "a: '{{ skipObject }}'"),
            "All objects of kind ConfigMap were skipped by the `skipObject` template function",
        ),
        (
            selecting("name: 'z{{ 1 }}'", ""),
            "name must match the result from the object selector after template resolution",
        ),
        (selecting("namespace: '{{ \"a\" }}'", ""), "namespace must match the result from the namespace selector"),
        (
            one("musthave", &map("name: x, namespace: '{{ \"\" }}'", "")),
            "x of kind ConfigMap has no namespace specified after template resolution",
        ),
        (one("mustnothave", &map("name: '{{ \"\" }}', namespace: a", "")), "is empty after template resolution"),
        (one("musthave", &map("namespace: a", "k: '{{ .ObjectName }}'")), "can't evaluate field ObjectName"),
        (one("musthave", &map("namespace: a", "k: '{{ nope }}'")), "failed to parse the template JSON string"),
    ] {
        let found = Site::with(&objects).assign(&[policy("p", "inform", &spec)]).remove(0);
        assert!(found.contains(message), "{found}");
    }
}

#[test]
fn raw_templates_are_rendered_once() {
    let raw = "{{ range list 1 2 }}\n- complianceType: musthave\n  objectDefinition: {apiVersion: v1, kind: ConfigMap, metadata: {name: m{{ . }}, namespace: a}, data: {k: '{{ \"{{ x }}\" }}'}}\n{{ end }}";
    let mut site = Site::default();
    site.assign(&[policy("p", "enforce", &format!("object-templates-raw: {}", json!(raw)))]);
    assert_eq!([&stored(&site, "m1")["data"]["k"], &stored(&site, "m2")["data"]["k"]], ["{{ x }}"; 2]);
}

#[test]
fn what_a_template_takes_from_a_secret_reaches_no_report() {
    let object = |field: &str, value: &str| {
        format!("{{apiVersion: x.io/v1, kind: X, metadata: {{name: x, namespace: a, {field}}}, spec: {{k: {value}}}}}")
    };
    let read = r#"fromSecret "a" "login" "key" | b64dec"#;
    for wanted in [
        object("", &format!("'{{{{ {read} }}}}'")),
        object(&format!("labels: {{l: '{{{{ list ({read}) | toJson | toLiteral }}}}'}}"), "1"),
    ] {
        let mut site = Site::with(&[LOGIN.into(), object("", "old")]);
        let spec = format!(
            "object-templates: [{{complianceType: musthave, recordDiff: InStatus, objectDefinition: {wanted}}}]"
        );
        assert!(site.assign(&[policy("p", "inform", &spec)])[0].starts_with("NonCompliant"));
        assert!(!json!(site.evaluator.reports()).to_string().contains("hunter2"));
    }
}

struct Hub {
    declared: Declared,
    pattern: Pattern,
    cluster: ManagedCluster,
}

impl Hub {
    fn with(value: &str) -> Self {
        let mut policy =
            policy("p", "inform", &one("musthave", &map("name: m, namespace: a", &format!("k: '{value}'"))));
        policy.metadata.namespace = Some("a".into());
        let (pattern, mut declared) =
            (Pattern::of(&policy, &place::copy(&policy, |_| None)).unwrap(), Declared::default());
        declared.put("Secret", &Key::new("a", "login"), &parse(LOGIN));
        let cluster = serde_json::from_value(parse("{metadata: {name: oslo, labels: {zone: z1}}}")).unwrap();
        let mut hub = Self { declared, pattern, cluster };
        hub.values("oslo: '1', bergen: '2'");
        hub
    }

    fn values(&mut self, data: &str) {
        self.declared.put("ConfigMap", &Key::new("a", "sites"), &parse(&map("name: sites, namespace: a", data)));
    }

    fn reader<T>(&self, using: impl Fn(&place::Reader) -> T) -> T {
        using(&self.pattern.reader(Some(&self.cluster), &|query| self.declared.look_up(query)))
    }

    fn render(&self) -> place::Rendering {
        self.reader(|reader| reader.render(Time(0)).unwrap())
    }
}

#[test]
fn a_rendering_rests_only_on_the_fields_that_it_read() {
    for action in [
        r#"fromConfigMap "" "sites" .ManagedClusterName"#,
        r#"index (lookup "v1" "ConfigMap" "a" "sites").data .ManagedClusterName"#,
    ] {
        let mut hub =
            Hub::with(&format!(r#"{{{{hub {action} hub}}}}{{{{hub index .ManagedClusterLabels "absent" hub}}}}"#));
        let first = hub.render();
        let holds = |hub: &Hub| hub.reader(|reader| reader.confirms(&first.basis));
        hub.values("oslo: '1', bergen: '3', new: x");
        hub.cluster.metadata.labels.as_mut().unwrap().insert("other".into(), "x".into());
        assert!(holds(&hub));
        hub.values("oslo: '9'");
        assert!(!holds(&hub) && hub.render().copy.revision != first.copy.revision);
        hub.values("oslo: '1'");
        hub.cluster.metadata.labels.as_mut().unwrap().insert("absent".into(), "x".into());
        assert!(!holds(&hub));
    }
}

#[test]
fn hub_templates_keep_to_their_namespace_and_their_cluster() {
    let cluster = |name| {
        format!(r#"(lookup "cluster.open-cluster-management.io/v1" "ManagedCluster" "" "{name}").metadata.name"#)
    };
    for (action, error) in [
        (r#"fromConfigMap "b" "sites" "k""#.into(), "the namespace argument is restricted to a"),
        (cluster("bergen"), "lookup of cluster-scoped resource 'ManagedCluster/bergen' is not allowed"),
        (cluster(""), "is not allowed"),
        (r#"fromClusterClaim "id""#.into(), "lookup of cluster-scoped resource 'ClusterClaim/id' is not allowed"),
        (r#"lookup "v1" "Pod" "" "x""#.into(), "the hub serves no Pod"),
    ] {
        let copy = Hub::with(&format!("{{{{hub {action} hub}}}}")).render().copy;
        assert!(copy.is_faulty() && copy.errors["0"].contains(error), "{copy:?}");
    }
    assert!(Hub::with(&format!("{{{{hub {} hub}}}}", cluster("oslo"))).render().copy.errors.is_empty());
}

#[test]
fn an_older_agent_stands_down_from_templates_and_secrets() {
    for value in [r#"{{hub fromSecret "" "login" "key" hub}}"#, r#"{{hub protect "x" hub}}"#, "{{ {{hub 1 hub}} }}"] {
        let copy = Hub::with(value).render().copy;
        assert_eq!((copy.errors["0"].as_str(), copy.is_faulty()), (PolicyCopy::NEEDS_TEMPLATES, false));
        assert_eq!(copy.is_confidential(), !value.starts_with("{{ "));
    }
}

#[test]
fn a_plan_is_approved_only_at_its_policy_and_only_for_what_was_asked() {
    let olm = |kind: &str, name: &str, rest: &str| {
        format!(
            "{{apiVersion: operators.coreos.com/v1alpha1, kind: {kind}, metadata: {{name: {name}, namespace: a}}, {rest}}}"
        )
    };
    let pending = |name: &str| {
        let status = format!(
            "state: UpgradePending, installedCSV: {name}.v1, currentCSV: {name}.v2, installPlanRef: {{name: plan}}"
        );
        olm("Subscription", name, &format!("status: {{{status}}}"))
    };
    let run = |compliance: &str, status: &str, versions: &str, current: &str| {
        let plan = olm(
            "InstallPlan",
            "plan",
            &format!("spec: {{approval: Manual, approved: false, clusterServiceVersionNames: [{versions}]}}"),
        );
        let mut site = Site { granted: true, ..Site::with(&[pending("ptp"), pending("pinned"), plan]) };
        site.evaluator.set_current(current);
        let message = site
            .assign(&[policy(
                "p",
                "inform",
                &one(compliance, &olm("Subscription", "ptp", &format!("status: {{{status}}}"))),
            )])
            .remove(0);
        (stored(&site, "plan")["spec"]["approved"] == true, message)
    };
    let latest = "state: AtLatestKnown";
    assert!(run("musthave", latest, "ptp.v2", "ns.p").0);
    assert!(!run("musthave", latest, "ptp.v2, stranger.v1", "ns.p").0);
    assert!(!run("musthave", latest, "ptp.v2", "ns.other").0);
    assert!(!run("mustnothave", latest, "ptp.v2", "ns.p").0);
    assert!(!run("musthave", "installedCSV: ptp.v1", "ptp.v2", "ns.p").0);
    let (approved, message) = run("musthave", latest, "ptp.v2, pinned.v2", "ns.p");
    assert!(!approved && message.contains("would also install pinned.v2 for the Subscription pinned"), "{message}");
}
