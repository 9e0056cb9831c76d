//! The part of Kustomize that ZTP repositories use.

use std::collections::BTreeMap;

use base64::Engine;
use serde_json::{Map, Value, json};

use super::{Layer, Part, is_set};
use crate::source::{group_version, map_at};
use crate::tree::Tree;
use crate::{Result, Source, patch};

/// Each `copy` can double an object.
const MAX_COPIES: usize = 10;
const SELECTORS: [&str; 5] = ["group", "version", "kind", "name", "namespace"];

/// The first field that is used in a way that is not built here.
pub fn beyond(config: &Value) -> Option<String> {
    let other = |value: &Value, known: &[&str], path: &str| {
        let found = value.as_object()?.iter().find(|(field, value)| !known.contains(&field.as_str()) && is_set(value));
        found.map(|(field, _)| format!("{path}.{field}"))
    };
    let each = |field: &'static str| {
        config[field]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(move |(at, item)| (format!("{field}[{at}]"), item))
    };
    let is_hashed = config["generatorOptions"]["disableNameSuffixHash"] != true;
    let maps = each("configMapGenerator")
        .find_map(|(at, it)| other(it, &["name", "namespace", "files"], &at).or(is_hashed.then_some(at)));
    let patches = || {
        each("patches").find_map(|(at, it)| {
            other(it, &["path", "patch", "target"], &at).or(other(&it["target"], &SELECTORS, &format!("{at}.target")))
        })
    };
    maps.or_else(patches)
        .or_else(|| other(&config["generatorOptions"], &["disableNameSuffixHash"], "generatorOptions"))
        .or_else(|| each("labels").find_map(|(at, it)| other(it, &["pairs", "includeSelectors"], &at)))
}

pub fn build(tree: &Tree, mut layer: Layer) -> Result<Vec<Source>> {
    let mut objects = Vec::new();
    for part in std::mem::take(&mut layer.parts) {
        objects.extend(match part {
            Part::Objects(objects) => objects,
            Part::Layer(inner) => build(tree, *inner)?,
        });
    }
    let config = &layer.config;
    for (at, generator) in config.items(&config.value["configMapGenerator"], "configMapGenerator")? {
        objects.push(config_map(tree, &layer, &at, generator)?);
    }
    refuse_twins(&objects)?;
    for (at, entry) in config.items(&config.value["patches"], "patches")? {
        apply_patch(tree, &layer, &at, entry, &mut objects)?;
        objects.retain(|object| !object.value.is_null());
    }
    for (at, entry) in config.items(&config.value["labels"], "labels")? {
        let pairs = config.strings(config.map(entry, &at)?.get("pairs").unwrap_or_default(), &format!("{at}.pairs"))?;
        let deep = entry["includeSelectors"] == true;
        objects.iter_mut().for_each(|object| mark(&mut object.value, "labels", &pairs, deep, deep));
    }
    let annotations = config.strings(&config.value["commonAnnotations"], "commonAnnotations")?;
    objects.iter_mut().for_each(|object| mark(&mut object.value, "annotations", &annotations, true, false));
    Ok(objects)
}

fn refuse_twins(objects: &[Source]) -> Result<()> {
    let mut seen = BTreeMap::new();
    objects.iter().try_for_each(|object| {
        let id = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"].map(|field| object.text(field));
        match seen.insert(id, object).map(|first: &Source| first.place("")) {
            Some(first) if first == object.place("") => {
                Err(object.error("", format!("{} is included twice; list its file or folder once", object.title())))
            }
            Some(first) => Err(object.error("", format!("{} is also declared at {first}; keep one", object.title()))),
            None => Ok(()),
        }
    })
}

fn config_map(tree: &Tree, layer: &Layer, at: &str, generator: &Value) -> Result<Source> {
    let config = &layer.config;
    let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {}});
    for field in ["name", "namespace"] {
        let text =
            config.scalar(config.map(generator, at)?.get(field).unwrap_or_default(), &format!("{at}.{field}"))?;
        match text.is_empty() {
            true if field == "name" => return Err(config.error(&format!("{at}.name"), "is required; add it")),
            true => {}
            false => object["metadata"][field] = text.into(),
        }
    }
    for (at, entry) in config.items(&generator["files"], &format!("{at}.files"))? {
        let text = config.scalar(entry, &at)?;
        let (key, path) = text.split_once('=').unwrap_or((text.rsplit('/').next().unwrap_or_default(), &text));
        let bytes = tree.bytes(&tree.find_below(&layer.folder, path).map_err(|why| config.error(&at, why))?)?;
        if ["data", "binaryData"].iter().any(|field| object[field].get(key).is_some()) {
            return Err(config.error(&at, format!("gives the key {key} a second time; write it as KEY={path}")));
        }
        match String::from_utf8(bytes) {
            Ok(text) => object["data"][key] = text.into(),
            Err(binary) => {
                object["binaryData"][key] = base64::engine::general_purpose::STANDARD.encode(binary.as_bytes()).into()
            }
        }
    }
    Ok(config.derive(at, object))
}

fn apply_patch(tree: &Tree, layer: &Layer, at: &str, entry: &Value, objects: &mut [Source]) -> Result<()> {
    let config = &layer.config;
    let documents = match (entry["path"].as_str(), entry["patch"].as_str()) {
        (Some(path), None) => {
            tree.read(&tree.find_below(&layer.folder, path).map_err(|why| config.error(&format!("{at}.path"), why))?)?
        }
        (None, Some(text)) => {
            let at = format!("{at}.patch");
            let inline =
                tree.parse(&layer.folder, text.as_bytes()).map_err(|error| config.error(&at, error.message))?;
            inline.into_iter().map(|document| config.derive(&at, document.value)).collect()
        }
        _ => return Err(config.error(at, "needs either path or patch")),
    };
    // The reader opens lists, so each operation is a document.
    let is_json_patch = documents.iter().any(|document| document.value.get("op").is_some());
    if !is_set(&entry["target"]) {
        if is_json_patch {
            return Err(config.error(at, "is a JSON patch, which needs a target"));
        }
        return documents.iter().try_for_each(|one| patch::apply(patch::target(objects, one)?, one, None));
    }
    let patterns = SELECTORS.iter().map(|field| {
        let at = format!("{at}.target.{field}");
        let text =
            Some(config.scalar(&entry["target"][field], &at)?).filter(|text| !text.is_empty()).unwrap_or(".*".into());
        regex::Regex::new(&format!("^(?:{text})$")).map_err(|_| config.error(&at, "is no regular expression"))
    });
    let patterns = patterns.collect::<Result<Vec<_>>>()?;
    let mut targets = Vec::from_iter(objects.iter_mut().filter(|object| {
        let (group, version) = group_version(object.text("/apiVersion"));
        let values =
            [group, version, object.text("/kind"), object.text("/metadata/name"), object.text("/metadata/namespace")];
        patterns.iter().zip(values).all(|(pattern, value)| pattern.is_match(value))
    }));
    if targets.is_empty() {
        tree.warn(config.error(&format!("{at}.target"), "matches no object, so the patch does nothing"));
    }
    if documents.iter().filter(|document| document.value["op"] == "copy").count() > MAX_COPIES {
        return Err(config.error(at, format!("has more than {MAX_COPIES} copy operations")));
    }
    for object in &mut targets {
        for one in &documents {
            if is_json_patch { operate(object, one) } else { merge_into(object, one) }?;
        }
    }
    Ok(())
}

/// The patch's own identity is only a placeholder.
fn merge_into(object: &mut Source, patch: &Source) -> Result<()> {
    let mut patch = patch.clone();
    patch.map(&patch.value, "")?;
    map_at(&mut patch.value, &[]).retain(|field, _| !["apiVersion", "kind"].contains(&field.as_str()));
    map_at(&mut patch.value, &["metadata"]).retain(|field, _| !["name", "namespace"].contains(&field.as_str()));
    patch::apply(object, &patch, None)
}

fn operate(object: &mut Source, step: &Source) -> Result<()> {
    let run = |object: &mut Value, step: &Value| {
        let operation =
            serde_json::from_value(step.clone()).map_err(|error| format!("is no JSON patch operation: {error}"))?;
        json_patch::patch(object, &[operation])
            .map_err(|error| format!("{} at {}: {}", step["op"], error.path, error.kind))
    };
    let mut result = run(&mut object.value, &step.value);
    let (parent, _) = step.text("/path").rsplit_once('/').unwrap_or_default();
    // Kustomize lets `replace` add a field to a map.
    if result.is_err() && step.value["op"] == "replace" && object.value.pointer(parent).is_some_and(Value::is_object) {
        result =
            run(&mut object.value, &json!({"op": "add", "path": step.value["path"], "value": step.value["value"]}));
    }
    result.map_err(|why| step.error("", format!("cannot patch {}: {why}", object.title())))?;
    if step.value["op"] == "copy" && object.value.to_string().len() > waveguide_api::MAX_OBJECT_BYTES {
        return Err(step.error("", format!("makes {} larger than 3 MiB", object.title())));
    }
    object.require_kind()
}

/// Adds labels or annotations. A workload's pod template and selector may get them too.
fn mark(object: &mut Value, field: &str, pairs: &Map<String, Value>, to_pods: bool, to_selector: bool) {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    let is_workload = ["Deployment", "ReplicaSet", "DaemonSet", "StatefulSet"].contains(&kind.as_str());
    let places: [(&[&str], bool); 5] = [
        (&["metadata", field], true),
        (&["spec", "template", "metadata", field], to_pods && (is_workload || kind == "Job")),
        (&["spec", "jobTemplate", "spec", "template", "metadata", field], to_pods && kind == "CronJob"),
        (&["spec", "selector", "matchLabels"], to_selector && is_workload),
        (&["spec", "selector"], to_selector && kind == "Service" && object["apiVersion"] == "v1"),
    ];
    for (path, _) in places.into_iter().filter(|(_, applies)| *applies && !pairs.is_empty()) {
        map_at(object, path).extend(pairs.clone());
    }
}
