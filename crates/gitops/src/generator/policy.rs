//! One generated Policy and its templates.

use serde_json::{Value, json};
use waveguide_api::resources::POLICY_GROUP;

use super::fields::Levels;
use super::manifests::RAW;
use super::{Counter, Generator, audit, words};
use crate::source::{group_version, map_at};
use crate::{Result, Source};

/// What a consolidated manifest cannot have a value of its own for.
const SHARED: [&str; 8] = [
    "remediationAction",
    "severity",
    "evaluationInterval",
    "customMessage",
    "namespaceSelector",
    "pruneObjectBehavior",
    "extraDependencies",
    "ignorePending",
];

fn is_empty(value: &Value) -> bool {
    let has_nothing = value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|it| it.is_empty());
    value.is_null() || value == false || has_nothing
}

fn set(object: &mut Value, field: &str, value: Value) {
    if !is_empty(&value) {
        object[field] = value;
    }
}

pub(super) fn policy_version() -> String {
    format!("{POLICY_GROUP}/v1")
}

impl Generator<'_> {
    /// `earlier` is the policy before it in the file.
    pub(super) fn policy(&self, levels: &Levels, earlier: Option<&str>) -> Result<Source> {
        let (config, templates) = (self.config, self.templates(levels)?);
        let mut annotations =
            Value::Object(config.strings(levels.get("policyAnnotations"), &levels.path_of("policyAnnotations"))?);
        for (field, default) in [
            ("standards", "NIST SP 800-53"),
            ("categories", "CM Configuration Management"),
            ("controls", "CM-2 Baseline Configuration"),
        ] {
            let stated = Some(levels.get(field))
                .filter(|list| list.is_array())
                .map(|list| Vec::from_iter(words(list)).join(","));
            annotations[format!("{POLICY_GROUP}/{field}")] = stated.unwrap_or(default.into()).into();
        }
        annotations[format!("{POLICY_GROUP}/description")] = levels.text("description", "").into();
        let mut metadata = json!({"annotations": annotations});
        set(
            &mut metadata,
            "labels",
            config.strings(levels.get("policyLabels"), &levels.path_of("policyLabels"))?.into(),
        );

        let mut spec = json!({"disabled": levels.flag("disabled", false), "policy-templates": Vec::from_iter(templates.iter().map(|it| &it.value))});
        if !levels.flag("copyPolicyMetadata", true) {
            spec["copyPolicyMetadata"] = false.into();
        }
        if levels.get("hubTemplateOptions")["serviceAccountName"].as_str().is_some_and(|name| !name.is_empty()) {
            spec["hubTemplateOptions"] = levels.get("hubTemplateOptions").clone();
        }
        set(&mut spec, "dependencies", self.dependencies(levels.get("dependencies")));
        if levels.flag("orderPolicies", false) {
            if !is_empty(levels.get("dependencies")) {
                return Err(config.error(
                    &levels.path_of("dependencies"),
                    "cannot be used with policyDefaults.orderPolicies; remove one",
                ));
            }
            set(
                &mut spec,
                "dependencies",
                self.dependencies(&earlier.map(|name| json!({"name": name})).into_iter().collect()),
            );
        }
        let actions =
            templates.iter().map(|it| it.text("/objectDefinition/spec/remediationAction")).filter(|it| !it.is_empty());
        let actions =
            Vec::from_iter(actions.map(|it| if it.eq_ignore_ascii_case("informonly") { "inform" } else { it }));
        if let Some(first) = actions.first().filter(|first| actions.iter().all(|it| it.eq_ignore_ascii_case(first))) {
            spec["remediationAction"] = (*first).into();
        }

        let mut policy = self.object(
            levels.path(),
            &policy_version(),
            "Policy",
            levels.name(),
            json!({"metadata": metadata, "spec": spec}),
        );
        policy.include("metadata.annotations", &config.derive(&levels.path_of("policyAnnotations"), Value::Null));
        templates
            .iter()
            .enumerate()
            .for_each(|(at, template)| policy.include(&format!("spec.policy-templates[{at}]"), template));
        Ok(policy)
    }

    fn dependencies(&self, stated: &Value) -> Value {
        let complete = |entry: &Value| {
            let mut full = json!({"apiVersion": policy_version(), "kind": "Policy", "compliance": "Compliant"});
            if entry["kind"].as_str().is_none_or(|kind| ["", "Policy"].contains(&kind)) {
                full["namespace"] = self.namespace.into();
            }
            map_at(&mut full, &[]).extend(
                entry
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(_, it)| **it != "")
                    .map(|(key, it)| (key.clone(), it.clone())),
            );
            full
        };
        stated.as_array().into_iter().flatten().map(complete).collect()
    }

    fn templates(&self, policy: &Levels) -> Result<Vec<Source>> {
        let config = self.config;
        let is_ordered = policy.flag("orderManifests", false);
        // The level that orders also turns consolidation off, unless it or one within it says otherwise.
        let stated = policy.each().find_map(|(_, it)| {
            it["consolidateManifests"].as_bool().or((is_ordered && it["orderManifests"] == true).then_some(false))
        });
        let consolidates = stated.unwrap_or(true);
        if is_ordered && consolidates {
            return Err(
                config.error(&policy.path_of("orderManifests"), "cannot be used with consolidateManifests; remove one")
            );
        }
        let manifests = config.items(policy.own("manifests"), &format!("{}.manifests", policy.path()))?;
        if manifests.is_empty() {
            return Err(config.error(&format!("{}.manifests", policy.path()), "needs at least one manifest"));
        }
        let (mut templates, mut gathered, mut audits, mut names) =
            (Vec::new(), Vec::new(), Vec::new(), Counter::default());
        for (index, (at, manifest)) in manifests.iter().enumerate() {
            let levels = policy.with(at, manifest);
            if let Some(field) = SHARED
                .into_iter()
                .find(|field| consolidates && self.setting(&levels, field) != self.setting(policy, field))
            {
                let message = format!(
                    "the policy {} has the {field} value set on manifest[{index}] but consolidateManifests is true",
                    policy.name()
                );
                return Err(config.error(&format!("{at}.{field}"), message));
            }
            if is_ordered && !is_empty(levels.get("extraDependencies")) {
                return Err(config
                    .error(&levels.path_of("extraDependencies"), "cannot be used with orderManifests; remove one"));
            }
            let name = Some(levels.name()).filter(|name| !name.is_empty()).unwrap_or(policy.name());
            for mut object in self.manifests(&levels)? {
                audits.extend(
                    audit::templates(&object, &levels)
                        .into_iter()
                        .map(|it| config.derive(at, json!({"objectDefinition": it}))),
                );
                let is_direct = audit::prepare(&mut object.value, &levels);
                if object.value[RAW].is_string() {
                    let mut wrapped =
                        self.configuration(&levels, &names.next(name), json!({RAW: object.value[RAW]}))?;
                    wrapped.include("objectDefinition.spec", &object);
                    templates.push(wrapped);
                } else if is_direct || is_policy(&object)? {
                    object.value.get_mut("metadata").and_then(Value::as_object_mut).map(|it| it.remove("namespace"));
                    let mut wrapped = self.template(&levels, object.value.take());
                    wrapped.include("objectDefinition", &object);
                    templates.push(wrapped);
                } else if consolidates {
                    gathered.push((levels.clone(), object));
                } else {
                    templates.push(self.gather(&levels, &names.next(name), vec![(levels.clone(), object)])?);
                }
            }
        }
        if !gathered.is_empty() {
            let name =
                gathered.iter().map(|(levels, _)| levels.name()).find(|name| !name.is_empty()).unwrap_or(policy.name());
            templates.push(self.gather(policy, &names.next(name), gathered)?);
        }
        templates.append(&mut audits);
        for at in (1..templates.len()).filter(|_| is_ordered) {
            let before = &templates[at - 1].value["objectDefinition"];
            let entry = json!({"apiVersion": before["apiVersion"], "kind": before["kind"], "name": before["metadata"]["name"], "compliance": "Compliant"});
            templates[at].value["extraDependencies"] = json!([entry]);
        }
        Ok(templates)
    }

    /// One of [`SHARED`], with its default. Null if it is not written.
    fn setting(&self, levels: &Levels, field: &str) -> Value {
        let value = match field {
            "remediationAction" => levels.text(field, "inform").into(),
            "severity" => levels.text(field, "low").into(),
            "evaluationInterval" | "customMessage" => levels.per_verdict(field),
            "extraDependencies" => self.dependencies(levels.get(field)),
            _ => levels.get(field).clone(),
        };
        if is_empty(&value) { Value::Null } else { value }
    }

    /// An entry of `policy-templates`.
    fn template(&self, levels: &Levels, definition: Value) -> Source {
        let mut template = json!({"objectDefinition": definition});
        SHARED[6..].iter().for_each(|field| set(&mut template, field, self.setting(levels, field)));
        self.config.derive(levels.path(), template)
    }

    fn configuration(&self, levels: &Levels, name: &str, mut spec: Value) -> Result<Source> {
        let (field, mut metadata) = ("configurationPolicyAnnotations", json!({"name": name}));
        set(&mut metadata, "annotations", self.config.strings(levels.get(field), &levels.path_of(field))?.into());
        SHARED[..6].iter().for_each(|field| set(&mut spec, field, self.setting(levels, field)));
        let mut template = self.template(
            levels,
            json!({"apiVersion": policy_version(), "kind": "ConfigurationPolicy", "metadata": metadata, "spec": spec}),
        );
        for field in &SHARED[..6] {
            template.include(
                &format!("objectDefinition.spec.{field}"),
                &self.config.derive(&levels.path_of(field), Value::Null),
            );
        }
        Ok(template)
    }

    /// A ConfigurationPolicy of plain objects, each with the levels of its manifest.
    fn gather(&self, levels: &Levels, name: &str, mut objects: Vec<(Levels, Source)>) -> Result<Source> {
        let entries = Value::from_iter(objects.iter_mut().map(|(levels, object)| {
            let mut entry = json!({"complianceType": levels.text("complianceType", "musthave"), "objectDefinition": object.value.take()});
            // An empty objectSelector selects everything.
            for field in ["metadataComplianceType", "objectSelector", "recreateOption", "recordDiff"] {
                map_at(&mut entry, &[]).extend(Some(levels.get(field)).filter(|it| !it.is_null()).map(|it| (field.into(), it.clone())));
            }
            entry
        }));
        let mut template = self.configuration(levels, name, json!({"object-templates": entries}))?;
        for (index, (levels, object)) in objects.iter().enumerate() {
            let at = format!("objectDefinition.spec.object-templates[{index}]");
            template.include(&at, &self.config.derive(levels.path(), Value::Null));
            template.include(&format!("{at}.objectDefinition"), object);
        }
        Ok(template)
    }
}

/// Whether the object is a policy template as it is.
fn is_policy(object: &Source) -> Result<bool> {
    match object.text("/kind") {
        _ if group_version(object.text("/apiVersion")).0 != POLICY_GROUP => Ok(false),
        "Policy" => {
            Err(object.error("kind", "a Policy cannot be a manifest; list it under the kustomization's resources"))
        }
        kind => Ok(kind.ends_with("Policy")),
    }
}
