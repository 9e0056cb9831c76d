//! A three-way merge that takes one change back.

use std::collections::BTreeSet;

use serde_json::Value;

/// Gives `live` with what changed from `before` to `after` taken back. A field that holds neither is added to
/// `clashes` and kept, or overwritten if there is no such list.
pub fn revert(
    live: Option<&Value>,
    before: Option<&Value>,
    after: Option<&Value>,
    path: &str,
    clashes: &mut Option<Vec<String>>,
) -> Option<Value> {
    let is_map = |side: Option<&Value>| side.is_none_or(Value::is_object);
    if before == after || live == before || path == ".metadata.uid" {
        live.cloned()
    } else if live == after {
        before.cloned()
    } else if let Some(Value::Object(fields)) = live.filter(|_| is_map(before) && is_map(after)) {
        let keys = BTreeSet::from_iter(
            [live, before, after].into_iter().flatten().filter_map(Value::as_object).flat_map(|it| it.keys()),
        );
        let field = |key: &String| {
            let [before, after] = [before, after].map(|side| side?.get(key));
            Some((key.clone(), revert(fields.get(key), before, after, &format!("{path}.{key}"), clashes)?))
        };
        Some(Value::Object(keys.into_iter().filter_map(field).collect()))
    } else if let (Some(_), [Some(live), Some(before), Some(after)]) = (live, [live, before, after].map(named)) {
        let mut names = Vec::from_iter(live.iter().map(|(name, _)| *name));
        for (place, (name, _)) in before.iter().enumerate().filter(|(_, (name, _))| item(&live, name).is_none()) {
            names.insert(place.min(names.len()), name);
        }
        let merged = |name: &str| {
            revert(item(&live, name), item(&before, name), item(&after, name), &format!("{path}[{name}]"), clashes)
        };
        Some(names.into_iter().filter_map(merged).collect())
    } else if let Some(clashes) = clashes {
        clashes.push(path.trim_start_matches('.').into());
        live.cloned()
    } else {
        before.cloned()
    }
}

/// The items of a list in which each has a name of its own, as containers have. An absent list has none.
fn named(list: Option<&Value>) -> Option<Vec<(&str, &Value)>> {
    let (items, mut seen) = (list.map_or(Some(&[][..]), |list| list.as_array().map(Vec::as_slice))?, BTreeSet::new());
    items.iter().map(|item| Some((item["name"].as_str().filter(|name| seen.insert(*name))?, item))).collect()
}

fn item<'a>(items: &[(&str, &'a Value)], name: &str) -> Option<&'a Value> {
    items.iter().find(|(other, _)| *other == name).map(|(_, item)| *item)
}
