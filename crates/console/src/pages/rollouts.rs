//! The list of rollouts.

use maud::{Markup, html};
use waveguide_api::resources::Rollout;
use waveguide_client::progress::Summary;

use crate::course::Subject;
use crate::snapshot::Snapshot;
use crate::ui::{self, Pager};
use crate::visit::{Page, Visit};

/// The phase, unless it waits for a person.
pub fn state(summary: &Summary) -> Markup {
    match summary.reason.as_str() {
        _ if summary.phase == "Halted" => ui::badge("Halted"),
        _ if summary.paused => ui::badge("Paused"),
        reason @ ("AwaitingApproval" | "AwaitingCommit") => ui::badge(reason),
        Rollout::QUEUED if summary.phase == "Preparing" => ui::badge("Queued"),
        _ => ui::badge(&summary.phase),
    }
}

/// Those that needed no work count as done, as on the rollout's own page.
fn progress(subject: &Subject, summary: &Summary) -> Markup {
    let own = subject.rollout().map(|it| it.status.counts.clone()).unwrap_or_default();
    let listed = subject.rollout().filter(|it| it.status.started_at.is_none()).map_or(0, |it| it.spec.targets.len());
    let total = listed.max(summary.planned + summary.already_compliant);
    let done = summary.complete - own.rolled_back + summary.already_compliant;
    let others =
        [("bad", summary.timed_out, "failed"), ("idle", own.rolled_back, "restored"), ("idle", own.skipped, "skipped")];
    let rest = total.saturating_sub(done + own.working + others.iter().map(|it| it.1).sum::<usize>());
    let shares = [("good", done), ("busy", own.working)].into_iter().chain(others.map(|it| (it.0, it.1)));
    html! {
        (ui::bar(shares.chain([("wait", rest)])))
        .muted {
            (ui::number(done)) " of " (ui::number(total)) " done"
            @for (_, count, word) in others.iter().filter(|it| it.1 > 0) { ", " (ui::number(*count)) " " (word) }
        }
    }
}

pub fn table<'a>(snapshot: &Snapshot, subjects: impl Iterator<Item = &'a Subject>) -> Markup {
    html! {
        .scroll { table.stacks {
            thead {
                tr { th { "Rollout" } th { "State" } th { "Progress" } th.wide { "Details" } th.wide { "Created" } }
            }
            tbody { @for subject in subjects {
                @let summary = subject.summary();
                tr id={ "row-" (subject.id()) } {
                    td {
                        a.name href=(subject.href()) { (summary.name) }
                        .muted { (summary.namespace) " · " (ui::short(&subject.steps().join(", "), 80)) }
                    }
                    td { (state(&summary)) }
                    td.progress { (progress(subject, &summary)) }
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
