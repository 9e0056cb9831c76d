//! Maps. `set`, `unset` and the merges change their first argument, as in Sprig.

use waveguide_api::yaml::MAX_DEPTH;

use super::super::value::{Entries, MapId, Outcome, Value};
use super::{ANY, Call, Function, expected, yields};

pub const ALL: &[Function] = &[
    ("dict", 0, ANY, |c| {
        let entry = |pair: &[Value]| Ok((c.heap.print(&pair[0])?, pair.get(1).cloned().unwrap_or("".into())));
        let entries = c.arguments.chunks(2).map(entry).collect::<Outcome<_>>()?;
        c.heap.map(entries)
    }),
    ("get", 2, 2, |c| Ok(entry(c)?.unwrap_or("".into()))),
    ("hasKey", 2, 2, |c| yields(entry(c)?.is_some())),
    ("set", 3, 3, |c| {
        let (map, key, value) = (c.map(0)?, c.text(1)?, c.any(2));
        c.heap.open(map)?.insert(key.into(), value.clone());
        Ok(Value::Map(map))
    }),
    ("unset", 2, 2, |c| {
        let (map, key) = (c.map(0)?, c.text(1)?);
        c.heap.open(map)?.remove(key);
        Ok(Value::Map(map))
    }),
    ("keys", 0, ANY, |c| Value::list(all_entries(c, 0)?.into_iter().flat_map(Entries::into_keys).map(Value::Text))),
    ("values", 1, 1, |c| Value::list(all_entries(c, 0)?.into_iter().flat_map(Entries::into_values))),
    ("pluck", 1, ANY, |c| {
        let key = c.text(0)?;
        Value::list(all_entries(c, 1)?.into_iter().filter_map(|mut entries| entries.remove(key)))
    }),
    ("pick", 1, ANY, |c| narrowed(c, true)),
    ("omit", 1, ANY, |c| narrowed(c, false)),
    ("merge", 1, ANY, |c| merge_all(c, false)),
    ("mergeOverwrite", 1, ANY, |c| merge_all(c, true)),
    ("dig", 3, ANY, dig),
];

/// Go passes a missing value as a nil map.
fn entry(c: &mut Call) -> Outcome<Option<Value>> {
    let key = c.text(1)?;
    if let Value::Nil = c.any(0) { Ok(None) } else { c.heap.get(c.map(0)?, key) }
}

fn entries(c: &mut Call, index: usize) -> Outcome<Entries> {
    if let Value::Nil = c.any(index) { Ok(Entries::new()) } else { c.heap.entries(c.map(index)?) }
}

fn all_entries(c: &mut Call, from: usize) -> Outcome<Vec<Entries>> {
    (from..c.arguments.len()).map(|index| entries(c, index)).collect()
}

fn narrowed(c: &mut Call, keeps_named: bool) -> Outcome {
    let (mut entries, named) = (entries(c, 0)?, std::collections::BTreeSet::from_iter(c.texts(&c.arguments[1..])?));
    entries.retain(|key, _| named.contains(key) == keeps_named);
    c.heap.map(entries)
}

fn merge_all(c: &mut Call, overwrites: bool) -> Outcome {
    for from in all_entries(c, 1)? {
        merge(c, c.map(0)?, from, overwrites, MAX_DEPTH)?;
    }
    c.map(0).map(Value::Map)
}

fn merge(c: &mut Call, into: MapId, from: Entries, overwrites: bool, levels: usize) -> Outcome<()> {
    let levels = levels.checked_sub(1).ok_or("the maps nest too deeply, or hold themselves")?;
    for (key, new) in from {
        match (c.heap.get(into, &key)?, &new) {
            (Some(Value::Map(old)), Value::Map(new)) => {
                let inner = c.heap.entries(*new)?;
                merge(c, old, inner, overwrites, levels)?;
            }
            (Some(old), _) if !overwrites && c.heap.is_true(&old)? => {}
            _ => _ = c.heap.open(into)?.insert(key, new),
        }
    }
    Ok(())
}

/// The keys, the default, and the map.
fn dig(c: &mut Call) -> Outcome {
    let keys = c.arguments.len() - 2;
    let mut value = Value::Map(c.map(keys + 1)?);
    for index in 0..keys {
        let (key, Value::Map(map)) = (c.text(index)?, &value) else { return Err(expected("a map", &value)) };
        let Some(inner) = c.heap.get(*map, key)? else { return Ok(c.any(keys).clone()) };
        value = inner;
    }
    Ok(value)
}
