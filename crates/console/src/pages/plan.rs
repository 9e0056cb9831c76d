//! A plan, as it is shown before a rollout is confirmed.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use waveguide_api::Time;
use waveguide_api::time::brief;
use waveguide_client::updates::Updates;
use waveguide_planner::rollout::Forecast;

use crate::job::{Done, Job};
use crate::ui::{self, Tone};

const MAX_ROWS: usize = 50;
const MAX_NAMES: usize = 10;
/// After this many seconds, the fleet may be another than the plan was made for.
const LASTS: i64 = 600;

pub struct Plan {
    pub forecast: Forecast,
    pub start: Time,
    pub updates: Updates,
}

impl Plan {
    pub fn is_stale(&self) -> bool {
        Time::now().since(self.start) > LASTS
    }

    /// Those that need work, whether they can start or not.
    pub fn targets(&self) -> BTreeSet<&String> {
        self.forecast.batches.iter().flat_map(|it| &it.targets).chain(self.forecast.left_out.keys()).collect()
    }
}

pub async fn ready(job: &Job<Plan>) -> Option<&Plan> {
    job.peek().await?.result.as_ref().ok()
}

fn more(count: usize) -> Markup {
    html! { @if count > MAX_ROWS { p.muted { "And " (ui::number(count - MAX_ROWS)) " more." } } }
}

fn sections(Plan { forecast, start, updates }: &Plan) -> Markup {
    let batches = &forecast.batches;
    let cuts =
        Vec::from_iter((1..).zip(batches).flat_map(|(number, it)| it.cut_off.iter().map(move |cut| (number, cut))));
    let (mut left_out, mut paths) = (BTreeMap::<_, Vec<&String>>::new(), BTreeMap::<_, Vec<&String>>::new());
    for (name, cause) in &forecast.left_out {
        left_out.entry((cause.wait.reason, &cause.wait.message)).or_default().push(name);
    }
    for (name, path) in updates.clusters.iter().filter(|(_, path)| !path.hops.is_empty()) {
        paths.entry((&path.from, &path.hops)).or_default().push(name);
    }
    let figures = [
        ("Targets", batches.iter().map(|it| it.targets.len()).sum()),
        ("Batches", batches.len()),
        ("Need no work", forecast.unneeded),
        ("Cannot start", forecast.left_out.len()),
    ];
    html! {
        (ui::panel("Plan", html! {
            .figures {
                @for (title, count) in figures { .figure { span { (title) } b { (ui::number(count)) } } }
                @if !batches.is_empty() {
                    .figure {
                        span { "Expected end" } b { "in " (brief(forecast.end.since(*start))) }
                        small { (ui::time(forecast.end)) }
                    }
                }
            }
            @for warning in forecast.warnings.iter().take(20) {
                (ui::callout(Tone::Warn, ui::prose(&ui::sentence(warning))))
            }
            @if batches.is_empty() { p { "As the fleet is now, no target would be changed." } } @else {
                .scroll { table {
                    thead { tr { @for title in ["Batch", "Stage", "Start", "Size", "Targets"] { th { (title) } } } }
                    tbody { @for (number, batch) in (1..=MAX_ROWS).zip(batches) { tr {
                        td { (number) } td { (batch.stage.trim_matches(['(', ')'])) } td { (ui::time(batch.start)) }
                        td { (ui::number(batch.targets.len())) } td { (ui::targets(batch.targets.iter(), MAX_NAMES)) }
                    } } }
                } }
                (more(batches.len()))
            }
        }))
        @if !batches.is_empty() { (ui::panel("Who is cut off", html! {
            @if cuts.is_empty() { p { "Nobody: each target keeps a way to a gateway." } } @else {
                .scroll { table {
                    thead {
                        tr {
                            @for title in ["Batch", "By", "For", "Count", "Targets with no other way"] {
                                th { (title) }
                            }
                        }
                    }
                    tbody { @for (number, cut) in cuts.iter().take(MAX_ROWS) { tr {
                        td { (number) } td { (ui::target(&cut.by)) } td { (brief(cut.until.since(cut.from))) }
                        td { (ui::number(cut.count)) } td { (ui::targets(cut.targets.iter(), MAX_NAMES)) }
                    } } }
                } }
                (more(cuts.len()))
            }
        })) }
        @if !left_out.is_empty() { (ui::panel("Who cannot start", html! {
            ul.rows { @for ((reason, message), names) in left_out.iter().take(MAX_ROWS) {
                li {
                    div { (ui::badge(&reason.to_string())) " " (ui::targets(names.iter(), MAX_NAMES)) }
                    p { (ui::prose(message)) }
                }
            } }
            (more(left_out.len()))
        })) }
        @if !paths.is_empty() { (ui::panel("Update paths", html! {
            ul.rows { @for ((from, hops), names) in paths.iter().take(MAX_ROWS) {
                li { div { (from) " → " (hops.join(" → ")) } p { (ui::targets(names.iter(), MAX_NAMES)) } }
            } }
        })) }
    }
}

pub async fn view(job: &Job<Plan>) -> Markup {
    let Some(Done { result, notes }) = job.peek().await else { return ui::working("Working out the plan") };
    let mut notes = Vec::from_iter(notes.iter().take(MAX_ROWS));
    notes.sort();
    notes.dedup();
    html! {
        @for note in notes { (ui::notice(note)) }
        @match result { Ok(plan) => (sections(plan)), Err(why) => (ui::notice(&format!("error: {why}"))) }
    }
}
