//! A plan, as `plan` prints it.

use std::collections::BTreeMap;

use serde_json::json;
use waveguide_api::Time;
use waveguide_api::time::brief;
use waveguide_client::updates::Updates;
use waveguide_planner::rollout::Forecast;

use crate::output::{self, some};

/// JSON has them all.
const MAX_LINES: usize = 100;

pub fn print(title: &str, plan: &Forecast, updates: &Updates, start: Time, has_hub: bool, is_json: bool) {
    let batches = Vec::from_iter(plan.batches.iter().map(|batch| &batch.targets));
    let targets: usize = batches.iter().map(|batch| batch.len()).sum();
    plan.warnings.iter().for_each(|warning| note!("warning: {warning}"));
    if is_json {
        return output::json(&json!({
            "batches": batches, "lowerBound": plan.lower_bound, "schedule": plan.batches, "start": start, "expectedEnd": plan.end,
            "windows": plan.windows(), "targets": targets, "unneeded": plan.unneeded, "leftOut": plan.left_out,
            "warnings": plan.warnings, "hub": has_hub,
            "updates": updates.clusters, "mirror": {"releases": updates.releases, "catalogs": updates.catalogs},
        }));
    }
    let basis = if has_hub {
        "as the hub has the fleet now"
    } else {
        "without a hub, so every target counts as up and as needing the work"
    };
    let more_targets =
        if plan.left_out.is_empty() { String::new() } else { format!(" in batches, {} in none", plan.left_out.len()) };
    say!(
        "{title}, {basis}.\nTargets: {targets}{more_targets}. Batches: {} (lower bound {}).",
        batches.len(),
        plan.lower_bound
    );
    if plan.unneeded > 0 {
        say!("Targets that need no work: {}.", plan.unneeded);
    }
    if !batches.is_empty() {
        let windows = if plan.windows() > 0 { format!(" Windows: {}.", plan.windows()) } else { String::new() };
        say!("Expected end: {}, in {}.{windows}\n", plan.end, brief(plan.end.since(start)));
    }
    let rows = (1..=MAX_LINES).zip(&plan.batches).map(|(number, batch)| {
        vec![
            number.to_string(),
            batch.stage.clone(),
            batch.start.to_string(),
            batch.targets.len().to_string(),
            some(&batch.targets),
        ]
    });
    output::table(&["batch", "stage", "start", "size", "targets"], rows);
    more(batches.len());

    let cuts = Vec::from_iter(
        (1..).zip(&plan.batches).flat_map(|(number, batch)| batch.cut_off.iter().map(move |cut| (number, cut))),
    );
    if !batches.is_empty() {
        say!("\n{}", if cuts.is_empty() { "Nobody is cut off." } else { "Cut off, as they have no other way:" });
    }
    let rows = cuts.iter().take(MAX_LINES).map(|(number, cut): &(usize, _)| {
        vec![
            number.to_string(),
            cut.from.to_string(),
            brief(cut.until.since(cut.from)),
            cut.by.clone(),
            waveguide_planner::some(
                cut.targets.iter().map(String::as_str).chain(std::iter::repeat("")).take(cut.count),
            ),
        ]
    });
    output::table(&["batch", "from", "for", "by", "targets"], rows);
    more(cuts.len());

    let mut groups = BTreeMap::<_, Vec<&String>>::new();
    plan.left_out
        .iter()
        .filter(|(_, cause)| !cause.wait.reason.holds_an_update())
        .for_each(|(name, cause)| groups.entry((cause.wait.reason, &cause.wait.message)).or_default().push(name));
    if !groups.is_empty() {
        say!("\nIn no batch, so the rollout would wait for them:");
    }
    groups.iter().take(MAX_LINES).for_each(|((reason, message), names)| say!("  {}: {reason}: {message}", some(names)));
    more(groups.len());
    print_updates(updates);
}

fn more(count: usize) {
    if count > MAX_LINES {
        say!("... and {} more; -o json lists all", count - MAX_LINES);
    }
}

fn print_updates(updates: &Updates) {
    let (mut paths, mut held) = (BTreeMap::<_, Vec<&String>>::new(), BTreeMap::<_, Vec<&String>>::new());
    for (name, path) in &updates.clusters {
        path.kind.into_iter().for_each(|kind| paths.entry((&path.from, &path.hops, kind)).or_default().push(name));
        path.blockers.iter().for_each(|it| held.entry((it.reason, &it.message)).or_default().push(name));
    }
    (!paths.is_empty()).then(|| say!(""));
    let row = |((from, hops, kind), names): (&(&String, &Vec<String>, &str), &Vec<&String>)| {
        vec![(*from).clone(), hops.join(", "), (*kind).into(), some(names)]
    };
    output::table(&["from", "hops", "kind", "clusters"], paths.iter().take(MAX_LINES).map(row));
    match held.is_empty() {
        true if updates.clusters.values().any(|path| path.checked) => say!("\nEvery cluster that was checked passes."),
        true => {}
        false => say!("\nHeld by the checks:"),
    }
    held.iter().take(MAX_LINES).for_each(|((reason, message), names)| say!("  {}: {reason}: {message}", some(names)));
    (!updates.releases.is_empty() || !updates.catalogs.is_empty()).then(|| say!("\nTo mirror:"));
    updates.releases.iter().for_each(|release| say!("  release {} {}", release.version, release.image));
    updates.catalogs.iter().for_each(|catalog| say!("  catalog {catalog}"));
}
