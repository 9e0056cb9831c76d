//! A config is a JSON object. These merge, compare, hash and edit one.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::key::{self, Path};

pub type Tree = Map<String, Value>;

/// The key that lets the hub change a node's config.
pub const MANAGED: [&str; 2] = ["sysParams", "managedConfig"];

/// Terragraph's merge. Nothing deletes a key, and only an object has an effect on an object.
pub fn merge(into: &mut Tree, from: &Tree) {
    for (name, value) in from {
        match (into.get_mut(name), value) {
            (Some(Value::Object(inner)), Value::Object(more)) => merge(inner, more),
            (Some(Value::Object(_)), _) => {}
            (Some(old), _) => old.clone_from(value),
            (None, _) => _ = into.insert(name.clone(), value.clone()),
        }
    }
}

pub fn get<'a>(tree: &'a Tree, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(tree.get(first.as_ref())?, |value, name| value.as_object()?.get(name.as_ref()))
}

/// Creates the parents that are missing.
pub fn set(mut tree: &mut Tree, path: &[String], value: Value) -> Result<(), String> {
    let (last, parents) = path.split_last().filter(|_| !path.contains(&String::new())).ok_or("has an empty part")?;
    if path.len() > waveguide_api::yaml::MAX_DEPTH / 2 {
        return Err("has more than 50 parts".into());
    }
    for (index, name) in parents.iter().enumerate() {
        let inner = tree.entry(name).or_insert_with(|| Tree::new().into()).as_object_mut();
        tree = inner
            .ok_or_else(|| format!("{} is a value, not a map; remove that first", key::format(&path[..=index])))?;
    }
    if !value.is_object() && tree.get(last).and_then(Value::as_object).is_some_and(|inner| !inner.is_empty()) {
        return Err("is a map there, and its keys would be lost; remove it first".into());
    }
    tree.insert(last.clone(), value);
    Ok(())
}

/// Parents that this empties go too, as an empty map would stay in the config.
pub fn remove(tree: &mut Tree, path: &[String]) -> Option<Value> {
    let (first, rest) = path.split_first()?;
    if rest.is_empty() {
        return tree.remove(first);
    }
    let inner = tree.get_mut(first)?.as_object_mut()?;
    let removed = remove(inner, rest)?;
    if inner.is_empty() {
        tree.remove(first);
    }
    Some(removed)
}

/// The values that are not objects, and the objects that are empty.
pub fn leaves(tree: &Tree) -> Vec<(Path, &Value)> {
    changes(&Tree::new(), tree)
        .into_iter()
        .filter_map(|path| Some((get(tree, &path)?, path)))
        .map(|(v, p)| (p, v))
        .collect()
}

/// The leaves that were added, changed or removed.
pub fn changes(old: &Tree, new: &Tree) -> Vec<Path> {
    fn walk(old: &Tree, new: &Tree, path: &mut Path, into: &mut Vec<Path>) {
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let sides = [old.get(name), new.get(name)];
            if matches!(sides, [Some(old), Some(new)] if is_same(old, new)) {
                continue;
            }
            path.push(name.clone());
            let [old, new] = sides.map(|side| side.and_then(Value::as_object));
            let has_inner = [old, new].into_iter().flatten().any(|inner| !inner.is_empty());
            if !has_inner || sides.into_iter().flatten().any(|side| !side.is_object()) {
                into.push(path.clone());
            }
            walk(old.unwrap_or(&Tree::new()), new.unwrap_or(&Tree::new()), path, into);
            path.pop();
        }
    }
    let mut found = Vec::new();
    walk(old, new, &mut Vec::new(), &mut found);
    found
}

/// A Kubernetes store writes 3.0 as 3, so the two must count as one.
fn whole(value: &Value) -> Option<i64> {
    value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() < 9e15).map(|it| it as i64)
}

pub fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| is_same(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        _ => a == b || whole(a).or(a.as_i64()).is_some_and(|a| Some(a) == whole(b).or(b.as_i64())),
    }
}

/// Compact JSON with sorted keys, and whole numbers without a fraction. Agents in the field rely on these bytes.
pub fn canonical(tree: &Tree) -> String {
    canonical_merged(tree, &Tree::new())
}

/// Of what [`merge`] would give, without making that.
pub fn canonical_merged(lower: &Tree, upper: &Tree) -> String {
    fn object(lower: &Tree, upper: &Tree, out: &mut Vec<u8>) {
        let mut fields =
            Vec::from_iter(lower.iter().chain(upper.iter().filter(|(name, _)| !lower.contains_key(*name))));
        fields.sort_unstable_by_key(|(name, _)| *name);
        out.push(b'{');
        for (index, (name, own)) in fields.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            _ = serde_json::to_writer(&mut *out, name);
            out.push(b':');
            match (own, upper.get(name)) {
                (Value::Object(inner), Some(Value::Object(more))) => object(inner, more, out),
                (Value::Object(_), _) => value(own, out),
                (_, more) => value(more.unwrap_or(own), out),
            }
        }
        out.push(b'}');
    }
    fn value(any: &Value, out: &mut Vec<u8>) {
        match (any, whole(any)) {
            (Value::Object(tree), _) => object(tree, &Tree::new(), out),
            (Value::Array(items), _) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    value(item, out);
                }
                out.push(b']');
            }
            (_, Some(number)) => _ = serde_json::to_writer(out, &number),
            _ => _ = serde_json::to_writer(out, any),
        }
    }
    let mut out = Vec::with_capacity(16 << 10);
    object(lower, upper, &mut out);
    String::from_utf8(out).unwrap_or_default()
}

pub fn hash_of_text(canonical: &str) -> String {
    waveguide_api::digest(canonical)[..32].into()
}

pub fn hash(tree: &Tree) -> String {
    hash_of_text(&canonical(tree))
}

/// Tells one value of a key from another, and is too short to give a secret away. Agents in the field rely on it.
pub fn mark(tree: &Tree, path: &[String]) -> u16 {
    let one = Tree::from_iter(get(tree, path).map(|value| (key::format(path), value.clone())));
    u16::from_str_radix(&hash(&one)[..3], 16).unwrap_or_default()
}

pub fn is_managed(config: &Tree) -> bool {
    get(config, &MANAGED) == Some(&Value::Bool(true))
}

/// Terragraph's migration to M77, of one layer of overrides. Says whether it changed that.
pub fn migrate(overrides: &mut Tree) -> bool {
    let old = get(overrides, &["radioParamsBase", "wsecParams", "eapolParams"]).cloned();
    let moved = old.filter(|_| !overrides.contains_key("eapolParams"));
    moved.map(|value| overrides.insert("eapolParams".into(), value)).is_some()
}
