//! The list of rollouts.

use maud::{Markup, html};
use waveguide_api::resources::Rollout;
use waveguide_client::progress::Summary;

use crate::course::Subject;
use crate::snapshot::Snapshot;
use crate::ui::{self, Pager, Tone};
use crate::visit::{Page, Visit};

/// The phase, unless it waits for a person.
pub fn state(summary: &Summary) -> Markup {
    match summary.reason.as_str() {
        _ if summary.phase == "Halted" => ui::badge("Halted"),
        _ if summary.paused => ui::badge("Paused"),
        reason @ ("AwaitingApproval" | "AwaitingCommit") => ui::badge(reason),
        _ => ui::badge(&summary.phase),
    }
}

pub fn table<'a>(snapshot: &Snapshot, subjects: impl Iterator<Item = &'a Subject>) -> Markup {
    html! {
        .scroll { table {
            thead {
                tr { th { "Rollout" } th { "State" } th { "Progress" } th.wide { "Details" } th.wide { "Created" } }
            }
            tbody { @for subject in subjects {
                @let summary = subject.summary();
                @let working = subject.rollout().map_or(0, |it| it.status.counts.working);
                @let rest = summary.planned.saturating_sub(summary.complete + summary.timed_out + working);
                @let done = if summary.phase == "RolledBack" { Tone::Idle } else { Tone::Good };
                tr id={ "row-" (subject.id()) } {
                    td {
                        a.name href=(subject.href()) { (summary.name) }
                        .muted { (summary.namespace) " · " (ui::short(&subject.steps().join(", "), 80)) }
                    }
                    td { (state(&summary)) }
                    td.progress {
                        (ui::bar(
                            [(done.class(), summary.complete), ("busy", working), ("bad", summary.timed_out)]
                                .into_iter().chain([("wait", rest)]),
                        ))
                        .muted { (summary.counts()) }
                    }
                    td.wide { (ui::prose(&ui::short(&summary.details(), 200))) }
                    td.wide.muted { (ui::relative(subject.created(), snapshot.at)) }
                }
            } }
        } }
    }
}

pub fn page(visit: &Visit) -> Page {
    let (snapshot, query, finds) = (&visit.snapshot, &visit.query, visit.query.finder());
    let mut all = Vec::from_iter(Subject::all(&snapshot.view));
    let is_empty = all.is_empty();
    all.retain(|it| {
        finds(&[&it.address()]) && query.stated("show").is_none_or(|which| it.has_ended() == (which == "ended"))
    });
    all.sort_by_cached_key(|it| (it.has_ended(), std::cmp::Reverse(it.created())));
    let pager = Pager::new(query, all.len(), Pager::ROWS);
    Page::new(
        "Rollouts",
        html! {
            (ui::heading("Rollouts", html! {
                @if visit.may::<Rollout>() { a.button.primary href="/rollouts/new" { "New rollout" } }
            }))
            @if is_empty {
                (ui::empty(
                    "There is no rollout yet",
                    "A rollout takes targets through policies or an image, as fast as routes, budgets and windows \
                        allow. You see its plan before anything starts.",
                ))
            } @else {
                section.panel #list aria-label="Rollouts" {
                    form.filters role="search" {
                        (ui::search("Search", query.get("q")))
                        (ui::choice(
                            "Show", "show", query.get("show"), [("", "All"), ("open", "Open"), ("ended", "Ended")]
                        ))
                        button { "Filter" }
                    }
                    @if all.is_empty() { (ui::empty("No rollout matches", "Search looks in names and namespaces.")) }
                    @else { (table(snapshot, pager.of(&all).iter())) (pager.links()) }
                }
            }
        },
    )
}
