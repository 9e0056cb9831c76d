//! Versions and their ranges, in Sprig's syntax. `semver::VersionReq` reads ranges otherwise.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

use super::super::value::{Heap, Outcome, Value};
use super::{Function, yields};

pub const ALL: &[Function] = &[
    ("semver", 1, 1, |c| {
        let text = c.text(0)?;
        let version = exact(text)?;
        let numbers = [("Major", version.major), ("Minor", version.minor), ("Patch", version.patch)];
        let texts = [("Prerelease", version.pre.as_str()), ("Metadata", version.build.as_str()), ("Original", text)];
        let numbers = numbers.map(|(name, number)| (name.into(), Value::Int(number as i64)));
        c.heap.map(numbers.into_iter().chain(texts.map(|(name, text)| (name.into(), text.into()))).collect())
    }),
    ("semverCompare", 2, 2, |c| {
        let (range, version) = (c.text(0)?, exact(c.text(1)?)?);
        c.heap.spend(range.len())?;
        yields(range.split("||").try_fold(false, |any, all| meets_all(all, &version).map(|holds| any || holds))?)
    }),
];

/// The method `Compare` of what `semver` gives.
pub fn compare_versions(heap: &mut Heap, operands: &[Value; 2]) -> Outcome {
    let mut version = |value: &Value| match value {
        Value::Map(map) => heap.get(*map, "Original").and_then(|text| exact(&heap.print(&text.unwrap_or_default())?)),
        _ => Err("Compare takes two results of semver".into()),
    };
    yields(version(&operands[0])?.cmp_precedence(&version(&operands[1])?) as i64)
}

/// The version, and how many of its three numbers were stated.
fn parse(text: &str) -> Option<(Version, usize)> {
    let text = Some(text.trim_start_matches('v')).filter(|text| text.len() < 256)?;
    let (text, build) = text.split_once('+').unwrap_or((text, ""));
    let (text, pre) = text.split_once('-').unwrap_or((text, ""));
    let stated = text.split('.').take_while(|part| !["x", "X", "*"].contains(part));
    let numbers = stated.map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>().filter(|all| all.len() <= 3)?;
    let [major, minor, patch] = [0, 1, 2].map(|at| numbers.get(at).copied().unwrap_or(0));
    let (pre, build) = (Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?);
    Some((Version { major, minor, patch, pre, build }, numbers.len()))
}

fn exact(text: &str) -> Outcome<Version> {
    parse(text)
        .filter(|(_, stated)| *stated > 0)
        .map(|(version, _)| version)
        .ok_or_else(|| "Invalid Semantic Version".into())
}

fn meets_all(terms: &str, version: &Version) -> Outcome<bool> {
    let is_operator = |c: char| "=<>!~^".contains(c);
    let (mut words, mut holds) = (terms.split([' ', ',']).filter(|word| !word.is_empty()).peekable(), true);
    let improper = || format!("improper constraint: {terms}");
    words.peek().ok_or_else(improper)?;
    while let Some(word) = words.next() {
        let (mut operator, mut bound) = word.split_at(word.find(|c| !is_operator(c)).unwrap_or(word.len()));
        if operator.is_empty() && word == "-" {
            operator = "<=";
        }
        if bound.is_empty() || word == "-" {
            bound = words.next().ok_or_else(improper)?;
        }
        if words.peek() == Some(&"-") {
            operator = ">=";
        }
        let (bound, stated) = parse(bound).ok_or_else(improper)?;
        // A pre-release meets only a range that names one.
        holds &= meets(operator, &bound, stated, version).ok_or_else(improper)?
            && (version.pre.is_empty() || terms.replace(" - ", "").contains('-') || operator == "!=");
    }
    Ok(holds)
}

fn meets(operator: &str, bound: &Version, stated: usize, version: &Version) -> Option<bool> {
    let numbers = |version: &Version| [version.major, version.minor, version.patch];
    let within = |count: usize| numbers(version)[..count].cmp(&numbers(bound)[..count]);
    let precise = version.cmp_precedence(bound);
    // `4.14` stands for all of 4.14.x.
    let order = if stated == 3 { precise } else { within(stated) };
    Some(match operator {
        "" | "=" => order.is_eq(),
        "!=" => order.is_ne(),
        ">" => order.is_gt(),
        "<" => precise.is_lt(),
        ">=" | "=>" => precise.is_ge(),
        "<=" | "=<" => order.is_le(),
        "~" | "~>" => precise.is_ge() && within(stated.min(2)).is_eq(),
        "^" => {
            let leading = numbers(bound).iter().position(|number| *number > 0).map_or(3, |at| at + 1);
            precise.is_ge() && within(leading.min(stated)) == Ordering::Equal
        }
        _ => return None,
    })
}
