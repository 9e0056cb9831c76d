//! Strategic merge patches, as Kustomize applies them.

use serde_json::{Map, Value};
use waveguide_api::yaml;

use crate::source::group_version;
use crate::{Result, Source};

const DIRECTIVE: &str = "$patch";

/// What says which lists are merged, and by which key.
#[derive(Clone, Copy)]
enum Keys<'a> {
    None,
    /// Within a kind of Kubernetes itself, with the name of the enclosing field.
    BuiltIn(&'a str),
    /// A whole OpenAPI document, and the schema at this place in it.
    Schema(&'a Value, &'a Value),
}

/// Empty for a list of scalars that is merged as a set.
fn built_in_key(parent: &str, field: &str) -> Option<&'static str> {
    Some(match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "secrets"
        | "webhooks"
        | "matchConditions"
        | "resourceClaims"
        | "schedulingGates" => "name",
        "ports" if parent.ends_with("ontainers") => "containerPort",
        "ports" if parent == "spec" => "port",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "conditions" if parent == "status" => "type",
        "ownerReferences" => "uid",
        "finalizers" if parent == "metadata" => "",
        _ => return None,
    })
}

impl<'a> Keys<'a> {
    /// An OpenAPI document takes the place of what is built in.
    fn of(object: &Value, document: Option<&'a Value>) -> Self {
        let (group, version) = group_version(object["apiVersion"].as_str().unwrap_or_default());
        let Some(document) = document else {
            let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
            return if is_built_in { Self::BuiltIn("") } else { Self::None };
        };
        let fits = |it: &Value| {
            it["group"].as_str().unwrap_or("") == group && it["version"] == version && it["kind"] == object["kind"]
        };
        let mut schemas = document["definitions"].as_object().into_iter().flat_map(Map::values);
        let schema =
            schemas.find(|it| it["x-kubernetes-group-version-kind"].as_array().is_some_and(|all| all.iter().any(fits)));
        schema.map_or(Self::None, |schema| Self::Schema(document, schema))
    }

    /// For a field's value, or its items; and the field's merge key.
    fn field(self, name: &'a str) -> (Self, Option<&'a str>) {
        match self {
            Self::None => (self, None),
            Self::BuiltIn(parent) => (Self::BuiltIn(name), built_in_key(parent, name)),
            Self::Schema(document, schema) => {
                let follow = |it: &'a Value| {
                    it["$ref"].as_str().and_then(|to| document.pointer(to.strip_prefix('#')?)).unwrap_or(it)
                };
                let field = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                let merges = field["x-kubernetes-patch-strategy"]
                    .as_str()
                    .is_some_and(|all| all.split(',').any(|it| it == "merge"));
                let key = merges.then(|| field["x-kubernetes-patch-merge-key"].as_str().unwrap_or_default());
                let field = follow(field);
                (Self::Schema(document, field.get("items").map_or(field, follow)), key)
            }
        }
    }
}

/// Patches an object. It is null afterwards if the patch deletes it.
pub fn apply(object: &mut Source, patch: &Source, openapi: Option<&Value>) -> Result<()> {
    let keys = Keys::of(&object.value, openapi);
    object.value = merge(object.value.take(), &patch.value, keys, None, "")
        .map_err(|(path, why)| patch.error(path.trim_start_matches('.'), why))?
        .unwrap_or_default();
    object.include("", patch);
    Ok(())
}

/// The error has the path in the patch.
type Merged<T> = std::result::Result<T, (String, String)>;

fn shape(value: &Value) -> &'static str {
    match value {
        Value::Object(_) => "a map",
        Value::Array(_) => "a list",
        _ => "a scalar",
    }
}

/// `None` removes the field.
fn merge<'a>(source: Value, patch: &'a Value, keys: Keys<'a>, key: Option<&str>, path: &str) -> Merged<Option<Value>> {
    if !source.is_null() && !patch.is_null() && shape(&source) != shape(patch) && patch[DIRECTIVE] != "delete" {
        let (new, old) = (shape(patch), shape(&source));
        return Err((
            path.into(),
            format!(
                "wrong node kind: the patch has {new} where the source has {old}; set it to null in an earlier patch"
            ),
        ));
    }
    Ok(Some(match (source, patch) {
        (_, Value::Null) => return Ok(None),
        (source, Value::Object(fields)) => {
            let mut merged = match (fields.get(DIRECTIVE).map(Value::as_str), source) {
                (Some(Some("delete")), _) => return Ok(None),
                (None | Some(Some("merge")), Value::Object(source)) => source,
                (None | Some(Some("merge" | "replace")), _) => Map::new(),
                _ => return Err((format!("{path}.{DIRECTIVE}"), "must be merge, replace or delete".into())),
            };
            for (name, patch) in fields.iter().filter(|(name, _)| *name != DIRECTIVE) {
                let (keys, key) = keys.field(name);
                let new = merge(merged.remove(name).unwrap_or_default(), patch, keys, key, &format!("{path}.{name}"))?;
                merged.extend(new.map(|new| (name.clone(), new)));
            }
            merged.into()
        }
        (source, Value::Array(items)) => {
            let is_replacing =
                |item: &&Value| item.as_object().is_some_and(|it| it.len() == 1) && item[DIRECTIVE] == "replace";
            match key.filter(|_| !items.iter().any(|item| is_replacing(&item))) {
                Some(key) => merge_list(
                    if let Value::Array(source) = source { source } else { Vec::new() },
                    items,
                    keys,
                    key,
                    path,
                )?
                .into(),
                None => items.iter().filter(|item| !is_replacing(item)).filter_map(without_directives).collect(),
            }
        }
        // Kustomize keeps the quotes of the string that it replaces.
        (Value::String(old), Value::Bool(_) | Value::Number(_)) if yaml::write(&old).starts_with(['"', '\'']) => {
            patch.to_string().into()
        }
        _ => patch.clone(),
    }))
}

fn without_directives(value: &Value) -> Option<Value> {
    Some(match value {
        _ if value[DIRECTIVE] == "delete" => return None,
        Value::Array(items) => items.iter().filter_map(without_directives).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| *name != DIRECTIVE);
            kept.filter_map(|(name, field)| Some((name.clone(), without_directives(field)?))).collect()
        }
        _ => value.clone(),
    })
}

/// The patch's items come first.
fn merge_list<'a>(
    mut source: Vec<Value>,
    patch: &'a [Value],
    keys: Keys<'a>,
    key: &str,
    path: &str,
) -> Merged<Vec<Value>> {
    let mut merged = Vec::new();
    for (index, item) in patch.iter().enumerate() {
        let path = format!("{path}[{index}]");
        if !key.is_empty() && item[key].is_null() {
            return Err((path, format!("needs {key}, by which the items of this list are merged")));
        }
        // One port may be open for two protocols.
        let clashes = |old: &Value| {
            [old, item].iter().all(|it| it["protocol"].is_string()) && old["protocol"] != item["protocol"]
        };
        let is_same = |old: &Value| {
            if key.is_empty() { old == item } else { old[key] == item[key] && !(key.ends_with("ort") && clashes(old)) }
        };
        let old = source.iter().position(is_same).map(|at| source.remove(at));
        merged.extend(merge(old.unwrap_or_default(), item, keys, None, &path)?);
    }
    merged.append(&mut source);
    Ok(merged)
}

/// The one object that a patch names. A patch that states no namespace fits any.
pub fn target<'a>(objects: &'a mut [Source], patch: &Source) -> Result<&'a mut Source> {
    if let Some(field) =
        ["/apiVersion", "/kind", "/metadata/name"].into_iter().find(|field| patch.text(field).is_empty())
    {
        return Err(patch.error(&field[1..].replace('/', "."), "is required, to say which object the patch is for"));
    }
    let same = |object: &Source, field| object.text(field) == patch.text(field);
    let group = |it: &Source| group_version(it.text("/apiVersion")).0.to_owned();
    let mut named = Vec::from_iter(
        objects.iter_mut().filter(|it| same(it, "/kind") && same(it, "/metadata/name") && group(it) == group(patch)),
    );
    if named.len() > 1 || !patch.text("/metadata/namespace").is_empty() {
        named.retain(|object| same(object, "/metadata/namespace"));
    }
    let none = || {
        patch
            .error("", format!("the patch fits no one object: check the apiVersion and namespace of {}", patch.title()))
    };
    named.pop().filter(|_| named.is_empty()).ok_or_else(none)
}
