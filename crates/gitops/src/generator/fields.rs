//! The fields of a PolicyGenerator, and how each level inherits them.

use std::sync::LazyLock;

use serde_json::Value;
use waveguide_api::schema::Schema;
use waveguide_api::validate::{Problems, Severity, conform};

use crate::{Result, Source};

fn of(r#type: &str) -> Schema {
    Schema { r#type: r#type.into(), open: r#type == "object", ..Schema::default() }
}

fn list(items: Schema) -> Schema {
    Schema { items: Some(Box::new(items)), ..of("array") }
}

/// Each group has names and their schema. A name that ends in `!` is required.
fn map(groups: &[&[(&str, Schema)]]) -> Schema {
    let mut map = Schema { open: false, ..of("object") };
    for (names, schema) in groups.iter().copied().flatten() {
        for name in names.split_whitespace() {
            map.required.extend(name.strip_suffix('!').map(String::from));
            map.properties.insert(name.trim_end_matches('!').into(), schema.clone());
        }
    }
    map
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let (text, flag, any) = (|| of("string"), || of("boolean"), || of("object"));
    let dependency = map(&[&[("name! apiVersion kind namespace compliance", text())]]);
    let selectors = ("labelSelector clusterSelector clusterSelectors", any());
    let placement = (
        "placement",
        map(&[&[("name placementPath placementName placementRulePath placementRuleName", text()), selectors]]),
    );
    let namespaces = [
        ("include exclude", list(text())),
        ("matchLabels", any()),
        ("matchExpressions", list(any())),
        ("terminatingInclusion", text()),
    ];
    let everywhere = [
        ("remediationAction severity pruneObjectBehavior complianceType metadataComplianceType", text()),
        ("recreateOption recordDiff gatekeeperEnforcementAction", text()),
        ("evaluationInterval customMessage", map(&[&[("compliant noncompliant", text())]])),
        ("namespaceSelector", map(&[&namespaces])),
        ("objectSelector", any()),
        ("extraDependencies", list(dependency.clone())),
        ("ignorePending", flag()),
    ];
    let of_policies = [
        ("standards categories controls policySets", list(text())),
        ("description", text()),
        ("policyAnnotations policyLabels configurationPolicyAnnotations", any()),
        ("disabled copyPolicyMetadata consolidateManifests orderManifests generatePolicyPlacement", flag()),
        ("generatePlacementWhenInSet informGatekeeperPolicies informKyvernoPolicies", flag()),
        ("hubTemplateOptions", map(&[&[("serviceAccountName", text())]])),
        ("dependencies", list(dependency)),
        placement.clone(),
    ];
    let of_sets = [placement, ("generatePolicySetPlacement", flag())];
    let manifest = map(&[
        &everywhere,
        &[("path! name", text()), ("patches", list(any())), ("openapi", map(&[&[("path", text())]]))],
    ]);
    map(&[&[
        ("apiVersion kind", text()),
        ("metadata", any()),
        ("placementBindingDefaults", map(&[&[("name", text())]])),
        ("policyDefaults!", map(&[&everywhere, &of_policies, &[("namespace!", text()), ("orderPolicies", flag())]])),
        ("policies!", list(map(&[&everywhere, &of_policies, &[("name!", text()), ("manifests!", list(manifest))]]))),
        ("policySetDefaults", map(&[&of_sets])),
        ("policySets", list(map(&[&of_sets, &[("name! description", text()), ("policies", list(text()))]]))),
    ]])
});

/// The generator without its nulls, if every field is known and of its type.
pub fn checked(source: &Source) -> Result<Source> {
    let (mut config, mut problems) = (source.clone(), Problems::default());
    conform(&SCHEMA, &mut config.value, "", Severity::Error, &mut problems);
    problems.first_error().map_or(Ok(config), |problem| Err(source.error(&problem.path, &problem.message)))
}

/// The defaults, then a policy or a set, then a manifest: each with its path.
#[derive(Clone)]
pub struct Levels<'a>(Vec<(String, &'a Value)>);

impl<'a> Levels<'a> {
    pub fn new(path: &str, defaults: &'a Value) -> Self {
        Self(vec![(path.into(), defaults)])
    }

    pub fn with(&self, path: &str, inner: &'a Value) -> Self {
        Self(self.0.iter().cloned().chain([(path.into(), inner)]).collect())
    }

    /// From the innermost.
    pub fn each(&self) -> impl Iterator<Item = (&str, &'a Value)> {
        self.0.iter().rev().map(|(path, level)| (path.as_str(), *level))
    }

    /// Of the innermost level.
    pub fn path(&self) -> &str {
        self.each().next().map_or("", |(path, _)| path)
    }

    pub fn own(&self, field: &str) -> &'a Value {
        self.each().next().map_or(&Value::Null, |(_, level)| &level[field])
    }

    pub fn name(&self) -> &'a str {
        self.own("name").as_str().unwrap_or_default()
    }

    /// An empty string counts as absent. An empty list or map does not.
    fn find(&self, field: &str) -> Option<(&str, &'a Value)> {
        self.each().map(|(path, level)| (path, &level[field])).find(|(_, value)| !value.is_null() && **value != "")
    }

    pub fn get(&self, field: &str) -> &'a Value {
        self.find(field).map_or(&Value::Null, |(_, value)| value)
    }

    pub fn path_of(&self, field: &str) -> String {
        format!("{}.{field}", self.find(field).map_or(self.path(), |(path, _)| path))
    }

    pub fn text(&self, field: &str, default: &'a str) -> &'a str {
        self.get(field).as_str().unwrap_or(default)
    }

    pub fn flag(&self, field: &str, default: bool) -> bool {
        self.get(field).as_bool().unwrap_or(default)
    }

    /// `compliant` and `noncompliant` are inherited separately, and an empty one stops that.
    pub fn per_verdict(&self, field: &str) -> Value {
        let inherit = |verdict: &str| {
            let stated = self.each().find_map(|(_, level)| level[field][verdict].as_str());
            stated.filter(|text| !text.is_empty()).map(|text| (verdict.to_owned(), Value::from(text)))
        };
        ["compliant", "noncompliant"].into_iter().filter_map(inherit).collect()
    }
}
