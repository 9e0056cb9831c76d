//! The budgets and windows that bind a rollout's targets.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use waveguide_api::Time;
use waveguide_planner::terrain::Calendar;

use crate::course::Course;
use crate::snapshot::Snapshot;
use crate::ui::{self, Tone};

/// Idle budgets only fill up to this.
const LEAST_ROWS: usize = 4;
const MAX_ROWS: usize = 8;
/// An opening that lasts longer has no end to speak of.
const YEAR: i64 = 365 * 86_400;

fn window(calendar: &Calendar, now: Time) -> Markup {
    let (next, freeze) = (calendar.stretch(now), calendar.freeze_at(now));
    html! {
        @match next {
            Some(open) if open.start <= now => {
                (Tone::Good.badge("Open"))
                @if open.end.since(now) < YEAR { " until " (ui::time(open.end)) }
            },
            _ => {
                @if freeze.is_some() { (Tone::Warn.badge("Frozen")) } @else { (Tone::Wait.badge("Closed")) }
                @if let Some(open) = next { " until " (ui::time(open.start)) }
                @if let Some(freeze) = freeze { " " (ui::short(&freeze.reason, 200)) }
            },
        }
    }
}

pub fn panels(snapshot: &Snapshot, course: &Course) -> Markup {
    let (terrain, mut limits) = (&snapshot.survey.terrain, snapshot.limits());
    let (mut domains, mut calendars) = (BTreeSet::new(), BTreeMap::<usize, usize>::new());
    for target in course.parts.keys().filter_map(|name| Some(&terrain.targets[terrain.id(name)?])) {
        domains.extend(&target.domains);
        target.calendar.into_iter().for_each(|calendar| *calendars.entry(calendar).or_default() += 1);
    }
    let mut loads = Vec::from_iter(domains.into_iter().map(|it: &usize| (*it, limits.in_use(*it), limits.allows(*it))));
    loads.sort_by_key(|(_, down, allows)| (*down == 0, down < allows));
    let shown = loads.iter().filter(|(_, down, _)| *down > 0).count().clamp(LEAST_ROWS, MAX_ROWS);
    html! {
        (ui::panel("Budgets", html! {
            @if loads.is_empty() { p.muted { "No DisruptionBudget covers its targets." } }
            ul.rows.tight { @for &(domain, down, allows) in loads.iter().take(shown) {
                @let is_spent = down > 0 && down >= allows;
                li {
                    .spread {
                        span { (terrain.describe_domain(domain).trim_start_matches("DisruptionBudget ")) }
                        span.tally {
                            @if is_spent { (Tone::Warn.icon()) }
                            @if down > allows { (down) " down, " (allows) " allowed" }
                            @else { (down) " of " (allows) " down" }
                        }
                    }
                    (ui::bar([(if is_spent { "warn" } else { "busy" }, down), ("wait", allows.saturating_sub(down))]))
                }
            } }
            @if loads.len() > shown {
                p.muted {
                    "And " (ui::number(loads.len() - shown)) " more, "
                    (loads[shown..].iter().filter(|it| it.1 > 0).count()) " of them in use."
                }
            }
        }))
        (ui::panel("Windows", html! {
            @if calendars.is_empty() {
                p.muted { "No MaintenanceWindow covers its targets, so they may change at any time." }
            }
            ul.rows.tight { @for (calendar, count) in calendars.iter().take(MAX_ROWS) {
                @let calendar = &terrain.calendars[*calendar];
                li {
                    .spread {
                        span { (ui::short(&calendar.windows.join(", "), 200)) }
                        span.muted { (ui::count(*count, "target")) }
                    }
                    p { (window(calendar, snapshot.at)) }
                }
            } }
            @if calendars.len() > MAX_ROWS { p.muted { "And " (calendars.len() - MAX_ROWS) " more." } }
        }))
    }
}
