//! PolicyGenTemplate.

use std::path::Path;

use serde_json::{Map, Value, json};
use waveguide_api::resources::{APPS_GROUP, POLICY_GROUP, WAVE};
use waveguide_api::yaml;

use crate::source::map_at;
use crate::tree::Tree;
use crate::{Error, Result, Source};

const SECTIONS: [&str; 5] = ["spec", "data", "status", "binaryData", "stringData"];
/// What a source file may override for its whole policy, each with its default.
const SETTINGS: [(&str, &str); 3] = [
    ("remediationAction", "inform"),
    ("evaluationInterval.compliant", "10m"),
    ("evaluationInterval.noncompliant", "10s"),
];

#[derive(Default)]
struct Draft {
    name: String,
    /// Of its first source file.
    at: String,
    wave: Option<String>,
    overrides: [Option<String>; 3],
    /// With their compliance types.
    objects: Vec<(String, Source)>,
}

fn field(config: &Source, holder: &Value, at: &str, path: &str) -> Result<Option<String>> {
    let text = config.scalar(path.split('.').fold(holder, |value, key| &value[key]), &format!("{at}.{path}"))?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}

pub fn run(tree: &Tree, folder: &Path, config: &Source) -> Result<Vec<Source>> {
    let required = |name: &str| {
        field(config, &config.value["metadata"], "metadata", name)?
            .ok_or_else(|| config.error(&format!("metadata.{name}"), "is required; add it"))
    };
    let (name, namespace, spec) = (required("name")?, required("namespace")?, &config.value["spec"]);
    let (mut drafts, mut bare) = (Vec::<Draft>::new(), Vec::new());
    for (at, file) in config.items(&spec["sourceFiles"], "spec.sourceFiles")? {
        let objects = overlaid(tree, folder, config, &at, file)?;
        let Some(policy) = field(config, file, &at, "policyName")?.filter(|_| spec["wrapInPolicy"] != false) else {
            bare.extend(objects);
            continue;
        };
        let policy = format!("{name}-{policy}");
        let index = drafts.iter().position(|draft| draft.name == policy).unwrap_or_else(|| {
            drafts.push(Draft { name: policy, at: at.clone(), ..Draft::default() });
            drafts.len() - 1
        });
        drafts[index].add(config, &at, file, objects)?;
    }
    let object = |at: &str, api_version: String, kind: &str, name: &str, mut rest: Value| {
        if namespace.len() + name.len() > 62 {
            return Err(config.error(at, format!("{namespace}.{name} is longer than 63 characters; shorten it")));
        }
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (name.into(), namespace.as_str().into());
        Ok(config.derive(at, rest))
    };
    let mut output = Vec::new();
    for draft in &drafts {
        let mut policy = object(&draft.at, format!("{POLICY_GROUP}/v1"), "Policy", &draft.name, draft.policy(config)?)?;
        for (index, (_, source)) in draft.objects.iter().enumerate() {
            policy.include(
                &format!("spec.policy-templates[0].objectDefinition.spec.object-templates[{index}].objectDefinition"),
                source,
            );
        }
        output.push(policy);
    }
    if !drafts.is_empty() {
        let (rule, selector) = (format!("{name}-placementrules"), json!({"matchExpressions": tests(config)?}));
        let subjects = Value::from_iter(
            drafts.iter().map(|it| json!({"apiGroup": POLICY_GROUP, "kind": "Policy", "name": it.name})),
        );
        let binding = json!({"placementRef": {"apiGroup": APPS_GROUP, "kind": "PlacementRule", "name": rule}, "subjects": subjects});
        output.push(object(
            "metadata.name",
            format!("{APPS_GROUP}/v1"),
            "PlacementRule",
            &rule,
            json!({"spec": {"clusterSelector": selector}}),
        )?);
        output.push(object(
            "metadata.name",
            format!("{POLICY_GROUP}/v1"),
            "PlacementBinding",
            &format!("{name}-placementbinding"),
            binding,
        )?);
    }
    output.append(&mut bare);
    Ok(output)
}

impl Draft {
    fn add(&mut self, config: &Source, at: &str, file: &Value, objects: Vec<Source>) -> Result<()> {
        for ((path, _), known) in SETTINGS.iter().zip(&mut self.overrides) {
            let Some(new) = field(config, file, at, path)? else { continue };
            if let Some(old) = known.replace(new.clone()).filter(|old| *old != new) {
                return Err(config.error(
                    &format!("{at}.{path}"),
                    format!("{new} conflicts with {old}, which an earlier file sets for the policy {}", self.name),
                ));
            }
        }
        let stated = field(config, file, at, "complianceType")?.or(field(
            config,
            &config.value["spec"],
            "spec",
            "complianceType",
        )?);
        for mut object in objects {
            let path = format!("metadata.annotations.{WAVE}");
            if let Some(wave) =
                object.value["metadata"]["annotations"].get(WAVE).map(|wave| object.scalar(wave, &path)).transpose()?
            {
                if let Some(old) = self.wave.replace(wave.clone()).filter(|old| *old != wave) {
                    let file = file["fileName"].as_str().unwrap_or_default();
                    let message = format!(
                        "{WAVE} annotation in Resource {file} (wave {wave}) doesn't match with Policy {} (wave {old})",
                        self.name
                    );
                    return Err(Error::new(config.place(at), message));
                }
                let annotations = map_at(&mut object.value, &["metadata", "annotations"]);
                annotations.remove(WAVE);
                if annotations.is_empty() {
                    map_at(&mut object.value, &["metadata"]).remove("annotations");
                }
            }
            self.objects.push((stated.clone().unwrap_or("musthave".into()), object));
        }
        Ok(())
    }

    fn policy(&self, config: &Source) -> Result<Value> {
        let setting = |at: usize| {
            let (path, default) = SETTINGS[at];
            Ok::<_, Error>(
                self.overrides[at]
                    .clone()
                    .or(field(config, &config.value["spec"], "spec", path)?)
                    .unwrap_or(default.into()),
            )
        };
        let mut annotations = json!({
            format!("{POLICY_GROUP}/categories"): "CM Configuration Management",
            format!("{POLICY_GROUP}/controls"): "CM-2 Baseline Configuration",
            format!("{POLICY_GROUP}/standards"): "NIST SP 800-53",
        });
        map_at(&mut annotations, &[]).extend(self.wave.clone().map(|wave| (WAVE.into(), wave.into())));
        let objects = Value::from_iter(
            self.objects.iter().map(|(how, it)| json!({"complianceType": how, "objectDefinition": it.value})),
        );
        let spec = json!({
            "remediationAction": setting(0)?, "severity": "low", "namespaceSelector": {"exclude": ["kube-*"], "include": ["*"]},
            "evaluationInterval": {"compliant": setting(1)?, "noncompliant": setting(2)?}, "object-templates": objects,
        });
        let metadata = json!({"name": format!("{}-config", self.name)});
        let definition = json!({"apiVersion": format!("{POLICY_GROUP}/v1"), "kind": "ConfigurationPolicy", "metadata": metadata, "spec": spec});
        Ok(json!({
            "metadata": {"annotations": annotations},
            "spec": {"remediationAction": setting(0)?, "disabled": false, "policy-templates": [{"objectDefinition": definition}]},
        }))
    }
}

/// The binding rules as `matchExpressions`.
fn tests(config: &Source) -> Result<Vec<Value>> {
    let rules = |field: &str| config.strings(&config.value["spec"][field], &format!("spec.{field}"));
    let (included, excluded) = (rules("bindingRules")?, rules("bindingExcludedRules")?);
    if let Some((key, _)) =
        excluded.iter().find(|(key, value)| included.get(*key).is_some_and(|other| *value == "" || *value == other))
    {
        return Err(config
            .error(&format!("spec.bindingExcludedRules.{key}"), "excludes every cluster that bindingRules includes"));
    }
    let test = |(key, value): (&String, &Value), listed: &str, present: &str| match value.as_str().unwrap_or_default() {
        "" => json!({"key": key, "operator": present}),
        values => json!({"key": key, "operator": listed, "values": Vec::from_iter(values.split(',').map(str::trim))}),
    };
    let included = included.iter().map(|rule| test(rule, "In", "Exists"));
    Ok(included.chain(excluded.iter().map(|rule| test(rule, "NotIn", "DoesNotExist"))).collect())
}

/// The objects of one entry of `sourceFiles`.
fn overlaid(tree: &Tree, folder: &Path, config: &Source, at: &str, file: &Value) -> Result<Vec<Source>> {
    let fail = |why: String| config.error(&format!("{at}.fileName"), why);
    let name = field(config, file, at, "fileName")?.ok_or_else(|| fail("is required; add it".into()))?;
    let shipped = tree
        .source_crs
        .as_ref()
        .and_then(|all| all.join(&name).canonicalize().ok().filter(|path| path.starts_with(all)));
    let path = match (folder.join("source-crs").join(&name).symlink_metadata(), shipped) {
        (Ok(_), _) => tree.find(&folder.join("source-crs"), &name).map_err(fail)?,
        (Err(_), Some(shipped)) => shipped,
        (Err(_), None) => {
            let advice = if tree.source_crs.is_some() {
                "nor in the fallback folder"
            } else {
                "and no fallback folder is given with --source-crs or spec.sourceCRs"
            };
            return Err(fail(format!("{name} is not in {}, {advice}", tree.name(&folder.join("source-crs")))));
        }
    };
    // A link may lead anywhere in the repository, but a name may not.
    if name.starts_with('/') || name.split('/').any(|part| part == "..") && !path.starts_with(folder) {
        return Err(fail(format!("{name:?} is not in or below {}; move it there", tree.name(folder))));
    }
    let text = yaml::decode(&tree.bytes(&path)?).map_err(|error| Error::of_yaml(&tree.name(&path), error))?;
    let text = field(config, &config.value["spec"], "spec", "mcp")?
        .map_or(text.clone(), |mcp| text.replace("$mcp", waveguide_api::clip(&mcp, 253)));
    let mut objects = tree.parse(&path, text.as_bytes())?;
    if objects.is_empty() {
        return Err(fail(format!("{} holds no objects", tree.name(&path))));
    }
    if let Some(section) =
        SECTIONS[..3].iter().find(|it| objects.len() > 1 && file[it].as_object().is_some_and(|it| !it.is_empty()))
    {
        return Err(config.error(
            &format!("{at}.{section}"),
            format!("cannot overlay {name}, which has several documents; split that file"),
        ));
    }
    for object in &mut objects {
        object.require_kind()?;
        let (stated, at_metadata) = (&file["metadata"], format!("{at}.metadata"));
        for part in ["name", "namespace"] {
            let new = field(config, stated, &at_metadata, part)?;
            new.into_iter()
                .for_each(|new| _ = map_at(&mut object.value, &["metadata"]).insert(part.into(), new.into()));
        }
        for part in ["labels", "annotations"] {
            let new = config.strings(&stated[part], &format!("{at_metadata}.{part}"))?;
            if !new.is_empty() {
                overlay(map_at(&mut object.value, &["metadata", part]), &new);
            }
        }
        for section in SECTIONS {
            let new = config.map(&file[section], &format!("{at}.{section}"))?;
            if object.value[section].is_object() || file[section].is_object() {
                overlay(map_at(&mut object.value, &[section]), new);
            }
        }
        object.include("", &config.derive(at, Value::Null));
    }
    Ok(objects)
}

/// Also removes the placeholders that the overlay reaches and does not set.
fn overlay(source: &mut Map<String, Value>, new: &Map<String, Value>) {
    let is_placeholder = |value: &Value| value.as_str().is_some_and(|text| text.is_empty() || text.starts_with('$'));
    source.retain(|_, value| !is_placeholder(value));
    for (key, new) in new {
        let old = source.entry(key).or_insert(Value::Null);
        if !new.is_null() {
            lay(old, new);
        }
    }
}

fn lay(old: &mut Value, new: &Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => overlay(old, new),
        (Value::Array(old), Value::Array(new)) if old.first().is_some_and(Value::is_object) => {
            old.iter_mut().zip(new).for_each(|(old, new)| lay(old, new));
            old.extend(new.iter().skip(old.len()).cloned());
        }
        (old, _) => *old = new.clone(),
    }
}
