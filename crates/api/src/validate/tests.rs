use serde_json::json;

use super::*;
use crate::kinds::KINDS;

fn problems(text: &str) -> (Value, Vec<String>) {
    let mut object = crate::yaml::parse_value(text).unwrap();
    let kind = Kind::called(object["kind"].as_str().unwrap()).unwrap();
    let found = admit(kind, &mut object).0.iter().map(|p| format!("{:?} {p}", p.severity)).collect();
    (object, found)
}

fn policy(config_spec: &str) -> Vec<String> {
    problems(&format!(
        "{{kind: Policy, metadata: {{name: p}}, spec: {{disabled: false, remediationAction: inform, policy-templates: [{{objectDefinition:
          {{apiVersion: policy.open-cluster-management.io/v1, kind: ConfigurationPolicy, metadata: {{name: c}}, spec: {config_spec}}}}}]}}}}"
    ))
    .1
}

#[test]
fn every_field_of_every_kind_has_a_type_and_a_description() {
    fn visit(path: &str, schema: &crate::schema::Schema) {
        assert!((schema.int_or_string || !schema.r#type.is_empty()), "{path}");
        for (name, property) in &schema.properties {
            assert!(!property.description.is_empty(), "{path}.{name}");
            visit(&format!("{path}.{name}"), property);
        }
        schema.items.iter().chain(&schema.additional_properties).for_each(|inner| visit(path, inner));
    }
    KINDS.iter().for_each(|kind| visit(kind.kind, &kind.schema));
}

#[test]
fn defaults_are_filled_in_and_slips_are_named() {
    let (object, found) = problems(
        "{kind: ClusterGroupUpgrade, metadata: {name: a}, status: null, spec: {cluster: [a], remediationStrategy: {maxConcurrency: 2}}}",
    );
    assert_eq!(found, ["Warning spec.cluster: unknown field, ignored; did you mean clusters?"]);
    let strategy = json!({"maxConcurrency": 2, "timeout": 240});
    assert_eq!(
        object["spec"],
        json!({"enable": true, "backup": false, "preCaching": false, "remediationStrategy": strategy})
    );
}

#[test]
fn unknown_fields_are_errors_only_in_our_own_kinds() {
    let (_, found) =
        problems("{kind: Credential, metadata: {name: a}, spec: {role: admin, secretHash: x, colour: red}}");
    assert_eq!(found, ["Error spec.colour: unknown field"]);
}

#[test]
fn unbuilt_fields_are_refused_by_name() {
    let (_, found) = problems("{kind: Placement, metadata: {name: a}, spec: {sortBy: Score}}");
    assert_eq!(found, ["Error spec.sortBy: is not supported yet; remove it"]);
}

#[test]
fn a_broken_template_is_a_fault_and_a_custom_message_is_no_template() {
    let found = policy("{object-templates: [{complianceType: mustave, objectDefinition: {}}]}");
    assert!(found[0].starts_with("Fault ") && found[0].contains("complianceType"), "{found:?}");
    assert_eq!(policy("{customMessage: {compliant: '{{ .DefaultMessage }}'}}"), [""; 0]);
}

#[test]
fn type_errors_say_what_to_do_and_never_quote_the_value() {
    let (_, found) = problems("{kind: Secret, metadata: {name: a}, stringData: {pin: 918273}}");
    assert_eq!(found, ["Error stringData.pin: must be a string, not a number; put it in quotes"]);
}
