use serde_json::json;

use super::*;

const K: (&str, &str) = ("site/kustomization.yaml", "generators: [g.yaml]");
const THING: &str = "apiVersion: x.io/v1\nkind: Thing\nmetadata: {name: a}\n";
const OBJECTS: &str = "/spec/policy-templates/0/objectDefinition/spec/object-templates";

fn generator(defaults: &str, rest: &str) -> String {
    format!(
        "apiVersion: policy.open-cluster-management.io/v1\nkind: PolicyGenerator\nmetadata: {{name: g}}\npolicyDefaults: {{namespace: n, {defaults}}}\n{rest}"
    )
}

fn generate(defaults: &str, rest: &str, manifest: &str) -> Result<Vec<Value>, String> {
    let schema = r##"{"definitions": {
        "t": {"x-kubernetes-group-version-kind": [{"group": "x.io", "version": "v1", "kind": "Thing"}], "properties": {"spec": {"$ref": "#/definitions/s"}}},
        "s": {"properties": {"keyed": {"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "id"}}}}}"##;
    build(&[K, ("site/g.yaml", &generator(defaults, rest)), ("site/m.yaml", manifest), ("site/schema.json", schema)])
}

fn titles(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(|it| format!("{}/{}", it["kind"], it["metadata"]["name"]).replace('"', "")))
        .join(" ")
}

#[test]
fn patches_follow_kustomize() {
    let patched = |head: &str, source: &str, patch: &str, openapi: &str| {
        let policies = format!(
            "policies:\n- name: p\n  manifests:\n  - path: m.yaml\n    {openapi}\n    patches:\n    - spec: {patch}"
        );
        generate("", &policies, &format!("{head}spec: {source}"))
            .map(|it| vec![it[0].pointer(OBJECTS).unwrap()[0]["objectDefinition"]["spec"].clone()])
    };
    let (keyed, openapi) = ("{keyed: [{id: 1, a: x}, {id: 2, a: x}, {id: 3}]}", "openapi: {path: schema.json}");
    for (source, patch, expected) in [
        ("{a: {b: 1, c: 2}, d: null}", "{a: {b: null, e: {f: null}}, g: {}}", "{a: {c: 2, e: {}}, d: null, g: {}}"),
        ("{a: {b: 1}, c: {d: 1}}", "{a: {$patch: replace, e: 2}, c: {$patch: delete}}", "{a: {e: 2}}"),
        ("{plain: [{id: 1, a: x}]}", "{plain: [{id: 1}]}", "{plain: [{id: 1}]}"),
        (
            keyed,
            "{keyed: [{id: 4}, {id: 2, b: z}, {id: 3, $patch: delete}]}",
            "{keyed: [{id: 4}, {id: 2, a: x, b: z}, {id: 1, a: x}]}",
        ),
        (keyed, "{keyed: [{id: 2}, {$patch: replace}]}", "{keyed: [{id: 2}]}"),
        (
            "{a: '', b: '1', c: $c, d: null}",
            "{a: 1, b: true, c: 1, d: '{{ x }}'}",
            "{a: '1', b: 'true', c: 1, d: '{{ x }}'}",
        ),
    ] {
        assert_eq!(patched(THING, source, patch, openapi), Ok(vec![parse(expected)]), "{patch}");
    }
    refused(patched(THING, "{a: {}}", "{a: text}", ""), "g.yaml:11: spec.a: wrong node kind");
    refused(patched(THING, keyed, "{keyed: [{a: z}]}", openapi), "spec.keyed[0]: needs id");
    let pod = patched(
        "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n",
        "{containers: [{name: a, image: i}, {name: b}]}",
        "{containers: [{name: b, image: j}]}",
        "",
    );
    assert_eq!(pod, Ok(vec![parse("{containers: [{name: b, image: j}, {name: a, image: i}]}")]));
}

#[test]
fn the_innermost_level_wins_and_maps_are_not_merged() {
    let defaults = "policyAnnotations: {a: b}, severity: high, evaluationInterval: {compliant: 1m, noncompliant: 2m}, standards: [x, z]";
    let policies = "
policies:
- {name: p, policyAnnotations: {wave: 2}, evaluationInterval: {compliant: ''}, categories: [], manifests: [{path: m.yaml, complianceType: mustnothave, patches: [{metadata: {name: b}}]}]}";
    let policy = generate(defaults, policies, THING).unwrap().remove(0);
    let (annotations, spec) =
        (&policy["metadata"]["annotations"], &policy["spec"]["policy-templates"][0]["objectDefinition"]["spec"]);
    let standard = |field| annotations[format!("policy.open-cluster-management.io/{field}")].clone();
    assert_eq!(
        json!([annotations["a"], annotations["wave"], standard("standards"), standard("categories")]),
        json!([null, "2", "x,z", ""])
    );
    assert_eq!(json!([spec["severity"], spec["evaluationInterval"]]), json!(["high", {"noncompliant": "2m"}]));
    let object = &spec["object-templates"][0];
    assert_eq!([&object["complianceType"], &object["objectDefinition"]["metadata"]["name"]], ["mustnothave", "b"]);
}

#[test]
fn placements_are_shared_only_under_a_default_name() {
    let policies = |third: &str| {
        format!(
            "policies: [{{name: a, manifests: [{{path: m.yaml}}]}}, {{name: b, manifests: [{{path: m.yaml}}]}}, {{name: c, manifests: [{{path: m.yaml}}], {third}}}]\n"
        )
    };
    let named = policies("placement: {labelSelector: {k: ''}}") + "placementBindingDefaults: {name: pb}";
    let built = generate("placement: {name: all, labelSelector: {k: v}}", &named, THING).unwrap();
    assert_eq!(titles(&built[3..]), "Placement/all Placement/all2 PlacementBinding/pb PlacementBinding/binding-c");
    assert_eq!(
        built[4]["spec"]["predicates"][0]["requiredClusterSelector"]["labelSelector"],
        parse("matchExpressions: [{key: k, operator: Exists}]")
    );
    refused(generate("placement: {name: all}", &policies(""), THING), "placementBindingDefaults.name: is required");

    let in_set = policies("policySets: [], placement: {placementName: theirs}")
        + "policySetDefaults: {placement: {clusterSelectors: {k: v}}}";
    let built = generate("policySets: [s]", &in_set, THING).unwrap();
    assert_eq!(
        titles(&built[3..]),
        "PolicySet/s PlacementRule/placement-s PlacementBinding/binding-s PlacementBinding/binding-c"
    );
    assert_eq!(
        [&built[3]["spec"]["policies"], &built[5]["placementRef"]["kind"]],
        [&json!(["a", "b"]), &json!("PlacementRule")]
    );
}

#[test]
fn constraints_and_kyverno_policies_get_audit_templates() {
    let manifest = "{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: C, metadata: {name: c}}\n---\n{apiVersion: kyverno.io/v1, kind: Policy, metadata: {name: k}}";
    let templates = |defaults| {
        let policy =
            generate(defaults, "policies: [{name: p, manifests: [{path: m.yaml}]}]", manifest).unwrap().remove(0);
        let all =
            policy["spec"]["policy-templates"].as_array().unwrap().iter().map(|it| it["objectDefinition"].clone());
        (titles(&Vec::from_iter(all)).replace("ConfigurationPolicy/", ""), policy["spec"]["remediationAction"].clone())
    };
    assert_eq!(
        templates("remediationAction: enforce"),
        ("p inform-gatekeeper-audit-c inform-gatekeeper-admission-c inform-kyverno-k".into(), json!(null))
    );
    assert_eq!(
        templates("informGatekeeperPolicies: false, informKyvernoPolicies: false"),
        ("C/c p".into(), json!("inform"))
    );
}

#[test]
fn a_generators_mistakes_are_refused_at_their_line() {
    for (defaults, manifest, error) in [
        ("severty: low", "path: m.yaml", "g.yaml:4: policyDefaults.severty: unknown field; did you mean severity?"),
        (
            "",
            "{path: m.yaml, severity: high}",
            "g.yaml:8: policies[0].manifests[0].severity: the policy p has the severity value set on manifest[0] but consolidateManifests is true",
        ),
        (
            "orderManifests: true, consolidateManifests: true",
            "path: m.yaml",
            "cannot be used with consolidateManifests",
        ),
        (
            "orderPolicies: true, dependencies: [{name: x}]",
            "path: m.yaml",
            "cannot be used with policyDefaults.orderPolicies",
        ),
        ("placement: {labelSelector: {a: b}, placementName: x}", "path: m.yaml", "cannot be used with labelSelector"),
        ("placement: {labelSelector: {a: 4.10}}", "path: m.yaml", "put it in quotes"),
        ("", "path: ..", "is not in or below site"),
        ("", "path: .", "these kustomizations form a cycle"),
    ] {
        refused(generate(defaults, &format!("policies:\n- name: p\n  manifests:\n  - {manifest}"), THING), error);
    }
}

#[test]
fn a_generated_field_is_traced_to_its_manifest_or_its_patch() {
    let text =
        generator("", "policies:\n- name: p\n  manifests:\n  - path: m.yaml\n    patches:\n    - spec:\n        b: 3");
    let built =
        build_with(&[K, ("site/g.yaml", &text), ("site/m.yaml", &format!("{THING}spec:\n  a: 1\n  b: 2"))], None)
            .unwrap();
    let place = |field| {
        built[0].place(&format!(
            "spec.policy-templates[0].objectDefinition.spec.object-templates[0].objectDefinition.spec.{field}"
        ))
    };
    assert_eq!([place("a"), place("b"), built[0].place("")], ["site/m.yaml:5", "site/g.yaml:11", "site/g.yaml:6"]);
}

fn template(spec: &str, fallback: Option<&str>) -> Result<Vec<Value>, String> {
    let text = format!(
        "apiVersion: ran.openshift.io/v1\nkind: PolicyGenTemplate\nmetadata: {{name: t, namespace: n}}\nspec: {{{spec}}}"
    );
    let source = |wave| {
        let spec = "{pool: $mcp, gone: $x, blank: '', deep: {kept: $y}, list: [{a: 1, b: $b}, {c: $c}], words: [a, b]}";
        format!(
            "apiVersion: x.io/v1\nkind: Thing\nmetadata: {{name: a, annotations: {{ran.openshift.io/ztp-deploy-wave: '{wave}'}}}}\nspec: {spec}"
        )
    };
    let files = [
        K,
        ("site/g.yaml", &text),
        ("site/source-crs/own.yaml", &source(2)),
        ("shipped/own.yaml", "bad: ["),
        ("shipped/late.yaml", &source(10)),
    ];
    build_with(&files, fallback).map(|all| all.into_iter().map(|it| it.value).collect())
}

#[test]
fn a_template_overlays_by_position_and_lifts_the_wave() {
    let file = "{fileName: own.yaml, policyName: p, remediationAction: enforce, metadata: {name: b}, spec: {list: [{a: 2}], words: [z], new: 1}}";
    let rules = "bindingRules: {b: 'x,z', a: true}, bindingExcludedRules: {done: ''}";
    let built =
        template(&format!("mcp: master, {rules}, sourceFiles: [{file}, {{fileName: late.yaml}}]"), Some("shipped"))
            .unwrap();
    assert_eq!(titles(&built), "Policy/t-p PlacementRule/t-placementrules PlacementBinding/t-placementbinding Thing/a");
    let expected = "{apiVersion: x.io/v1, kind: Thing, metadata: {name: b}, spec: {pool: master, deep: {kept: $y}, list: [{a: 2}, {c: $c}], words: [z], new: 1}}";
    assert_eq!(built[0].pointer(OBJECTS).unwrap()[0]["objectDefinition"], parse(expected));
    assert_eq!(
        [
            &built[0]["metadata"]["annotations"]["ran.openshift.io/ztp-deploy-wave"],
            &built[0]["spec"]["remediationAction"]
        ],
        ["2", "enforce"]
    );
    let tests = "[{key: a, operator: In, values: ['true']}, {key: b, operator: In, values: [x, z]}, {key: done, operator: DoesNotExist}]";
    assert_eq!(built[1]["spec"]["clusterSelector"]["matchExpressions"], parse(tests));

    let both = "sourceFiles: [{fileName: own.yaml, policyName: p}, {fileName: late.yaml, policyName: p}]";
    refused(template(both, Some("shipped")), "in Resource late.yaml (wave 10) doesn't match with Policy t-p (wave 2)");
    refused(
        template(both, None),
        "late.yaml is not in site/source-crs, and no fallback folder is given with --source-crs",
    );
    refused(template("sourceFiles: [{fileName: ../site/g.yaml}]", Some("shipped")), "is not in site/source-crs");
}

#[test]
fn a_site_config_registers_its_clusters() {
    let config = "{apiVersion: ran.openshift.io/v1, kind: SiteConfig, spec: {clusters: [{clusterName: a, clusterLabels: {common: true, sno: ''}, nodes: []}]}}";
    let built = build(&[K, ("site/g.yaml", config)]).unwrap();
    assert_eq!(
        (titles(&built), &built[0]["metadata"]["labels"]),
        ("ManagedCluster/a".into(), &json!({"common": "true", "sno": ""}))
    );
}
