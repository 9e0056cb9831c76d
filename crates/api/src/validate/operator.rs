//! Checks on an OperatorPolicy.

use std::sync::LazyLock;

use serde_json::Value;

use super::Problems;
use super::policy::{check_common, typed};
use crate::resources::*;
use crate::schema::Schema;
use crate::{Object, names};

const SUBSCRIPTION: [&str; 7] = ["name", "namespace", "channel", "source", "sourceNamespace", "startingCSV", "config"];
const GROUP: [&str; 7] = [
    "name",
    "namespace",
    "targetNamespaces",
    "selector",
    "serviceAccountName",
    "staticProvidedAPIs",
    "upgradeStrategy",
];

/// Reads an OperatorPolicy. `None` means that `problems` has an error.
pub fn operator_policy(value: Value, path: &str, problems: &mut Problems) -> Option<OperatorPolicy> {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of_object::<OperatorPolicy>);
    let policy: OperatorPolicy = typed(&SCHEMA, value, path, problems)?;
    let at = |field: &str| if path.is_empty() { field.into() } else { format!("{path}.{field}") };
    let spec = &policy.spec;
    check_common(policy.name(), &spec.remediation_action, &spec.severity, &at, problems);
    if ComplianceType::parse(&spec.compliance_type).is_none_or(|it| it == ComplianceType::MustOnlyHave) {
        problems.error(
            at("spec.complianceType"),
            format!("{:?} is not one of musthave, mustnothave", spec.compliance_type),
        );
    }
    if !spec.versions.is_empty() && spec.allowed_versions().is_empty() {
        problems.error(
            at("spec.versions"),
            "holds only empty names, as an unset variable gives; to allow any version, leave it out",
        );
    }
    check_part(&spec.subscription, &SUBSCRIPTION, &at("spec.subscription"), problems);
    if let Some(group) = &spec.operator_group {
        check_part(group, &GROUP, &at("spec.operatorGroup"), problems);
        let [own, subscription] = [group, &spec.subscription].map(|part| plain(part, "namespace"));
        if own.zip(subscription).is_some_and(|(own, subscription)| own != subscription) {
            problems.error(at("spec.operatorGroup.namespace"), "must be the subscription's namespace; remove it");
        }
    }
    problems.first_error().is_none().then_some(policy)
}

/// A field's text, unless it is empty or a template's to give.
fn plain<'a>(part: &'a Opaque, field: &str) -> Option<&'a str> {
    part.get(field)?.as_str().filter(|text| !text.is_empty() && !text.contains("{{"))
}

/// An unknown field is an error here, as it is in Open Cluster Management: a misspelt `startingCSV` would pin nothing.
fn check_part(part: &Opaque, known: &[&str], path: &str, problems: &mut Problems) {
    for (field, value) in part {
        let is_text = SUBSCRIPTION[..6].contains(&field.as_str());
        let fault = match field.as_str() {
            "installPlanApproval" => "is set by the policy itself; remove it, and use spec.upgradeApproval".into(),
            _ if !known.contains(&field.as_str()) => match names::closest(field, known.iter().copied()) {
                Some(meant) => format!("is no known field; did you mean {meant}?"),
                None => format!("is no known field; the fields are {}", known.join(", ")),
            },
            _ if is_text && !value.is_string() && !value.is_null() => format!("{value} must be text; put it in quotes"),
            _ => continue,
        };
        problems.error(format!("{path}.{field}"), fault);
    }
    if part.get("name").is_none_or(|name| name.is_null() || name == "") {
        problems.error(format!("{path}.name"), "is required; add it");
    }
    for (field, check) in [("name", names::dns_subdomain as fn(&str) -> _), ("namespace", names::dns_label)] {
        if let Some(Err(why)) = plain(part, field).map(check) {
            problems.error(format!("{path}.{field}"), why);
        }
    }
}
