//! An edit of layers, as the commands print it.

use anyhow::Result;
use serde_json::json;
use waveguide_planner::some;

use super::edit::{Editor, Outcome};
use super::impact::{Change, Impact};
use crate::cli::Writing;
use crate::output;

const MAX_GROUPS: usize = 20;
const MAX_KEYS: usize = 40;

pub async fn edit(editor: Editor<'_>, writing: &Writing) -> Result<()> {
    editor.commit(writing.dry_run).await.map(|done| outcome(&done, writing))
}

pub fn changes(changes: &[Change], most: usize) {
    changes.iter().take(most).for_each(|it| say!("  {}: {}", it.key, it.sides().join(" -> ")));
    (changes.len() > most).then(|| say!("  and {} more; -o json has all", changes.len() - most));
}

pub fn impact(impact: &Impact, with_details: bool) {
    let groups = if with_details { impact.groups() } else { Vec::new() };
    for group in groups.iter().take(MAX_GROUPS) {
        say!("{}: {}", some(group.iter().map(|it| &it.name)), group[0].consequence());
        changes(&group[0].changes, MAX_KEYS);
        group[0].drift().into_iter().for_each(|text| say!("  {text}"));
    }
    (groups.len() > MAX_GROUPS).then(|| say!("and {} other changes; -o json has all", groups.len() - MAX_GROUPS));
    say!("{}", impact.sentence());
}

pub fn outcome(outcome: &Outcome, Writing { dry_run, output: format }: &Writing) {
    if format.is_json() {
        let item = |(name, (result, revision)): (&String, &(&str, u64))| json!({"name": name, "result": result, "revision": Some(revision).filter(|it| **it > 0)});
        let mut all = json!(outcome.impact);
        all["items"] = outcome.results.iter().map(item).collect();
        return output::json(&all);
    }
    let trial = if *dry_run { " (dry run)" } else { "" };
    for result in ["created", "configured", "deleted", "unchanged"] {
        let own = Vec::from_iter(outcome.results.iter().filter(|(_, (own, _))| *own == result));
        if own.len() > 10 {
            say!("{} nodeconfigs {result}{trial}", own.len());
            continue;
        }
        for (name, (_, revision)) in own {
            say!(
                "nodeconfig/{name} {result}{trial}{}",
                if *revision > 0 { format!(", revision {revision}") } else { String::new() }
            );
        }
    }
    impact(&outcome.impact, *dry_run);
}
