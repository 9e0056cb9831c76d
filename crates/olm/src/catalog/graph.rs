//! From a channel's entries to its order.

use std::collections::{BTreeMap, BTreeSet};

use super::{Channel, Entry};

pub fn channel(name: String, entries: Vec<Entry>) -> Result<Channel, String> {
    let skipped = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.skips.clone()));
    let replaced = BTreeSet::from_iter(entries.iter().map(|entry| entry.replaces.clone()));
    let mut rest = BTreeMap::new();
    for entry in entries {
        if let Some(twice) = rest.insert(entry.name.clone(), entry) {
            return Err(format!("lists {} twice; remove one", twice.name));
        }
    }
    let heads = Vec::from_iter(rest.keys().filter(|it| !skipped.contains(*it) && !replaced.contains(*it)).cloned());
    let mut next = match &heads[..] {
        [head] => head.clone(),
        [] if rest.is_empty() => return Err("has no entries; add one, or remove the channel".into()),
        [] => return Err("has no head, as every entry is replaced or skipped; break the cycle".into()),
        [first, second, ..] => {
            return Err(format!("has several heads, such as {first} and {second}; let one replace or skip the others"));
        }
    };
    let mut chain = Vec::<Entry>::new();
    while let Some(entry) = rest.remove(&next) {
        next.clone_from(&entry.replaces);
        chain.push(entry);
    }
    if chain.iter().any(|entry| entry.name == next) {
        return Err(format!("has a cycle of `replaces` through {next}; break it"));
    }
    if let Some(stranded) = rest.keys().find(|name| !skipped.contains(*name)) {
        return Err(format!("has no way from {stranded} to its head; let another entry replace or skip it"));
    }
    let (passed, order): (Vec<_>, Vec<_>) = chain.into_iter().partition(|entry| skipped.contains(&entry.name));
    Ok(Channel { name, order, skipped: passed.into_iter().chain(rest.into_values()).collect(), ..Channel::default() })
}
