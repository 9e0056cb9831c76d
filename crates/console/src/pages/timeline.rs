//! A rollout's targets against the time: when each was changed, or should be.

use maud::{Markup, html};
use waveguide_api::Time;
use waveguide_api::time::brief;

use crate::course::{Class, Course};
use crate::ui::{self, Pager, Tone};
use crate::visit::Visit;

pub fn panel(visit: &Visit, course: &Course) -> Markup {
    let (query, now, finds) = (&visit.query, visit.snapshot.at, visit.query.finder());
    let is_shown = |class: Class| query.stated("show").is_none_or(|word| word == class.word());
    let mut rows = Vec::from_iter(course.parts.iter().filter(|(name, part)| is_shown(part.class) && finds(&[name])));
    // Over several pages, what goes on now and what has failed must be on the first.
    let is_long = rows.len() > Pager::ROWS;
    rows.sort_by_key(|(_, it)| {
        (is_long && it.class > Class::Failed, it.span.as_ref().map_or(Time(i64::MAX), |it| it.start))
    });
    let pager = Pager::new(query, rows.len(), Pager::ROWS);
    let spans = || pager.of(&rows).iter().filter_map(|(_, part)| part.span.as_ref());
    let start = spans().map(|it| it.start).min().unwrap_or(now);
    let end = spans().map(|it| it.end).max().unwrap_or(now).max(start.plus(1));
    let share = |at: Time| at.since(start) as f64 * 98.5 / end.since(start) as f64;
    let percent = |share: f64| format!("{share:.1}%");
    let classes = Class::ALL.map(|class| (class.word(), class.word()));
    ui::panel(
        "Timeline",
        html! {
            form.filters role="search" action="#timeline" {
                (ui::search("Search", query.get("q")))
                (ui::choice("Show", "show", query.get("show"), [("", "All")].into_iter().chain(classes)))
                button { "Filter" }
            }
            @if rows.is_empty() { p.muted { "No target is to be shown." } } @else {
                .scroll { table.timeline {
                    thead { tr {
                        th { "Target" } th { "State" } th.wide { "Stage" }
                        th { .spread { span { (ui::time(start)) } span { "+" (brief(end.since(start))) } } }
                        th.wide { "Details" }
                    } }
                    tbody { @for (name, part) in pager.of(&rows) { tr id={ "row-" (name) } {
                        td { (ui::target(name)) }
                        td { (ui::standing(part)) }
                        td.wide { (part.stage.trim_matches(['(', ')'])) }
                        td { @if let Some(span) = &part.span {
                            @let is_planned = part.class == Class::Waiting;
                            svg.span role="img" {
                                title {
                                    @if is_planned { "Planned from " } @else { "From " } (span.start) " to " (span.end)
                                }
                                rect class=(if is_planned { "planned" } else { Tone::from(part.class).class() }) y="3"
                                    height="12" rx="3"
                                    x=(percent(share(span.start)))
                                    width=(percent((share(span.end) - share(span.start)).max(1.0))) {}
                                @if (start..=end).contains(&now) {
                                    rect.now x=(percent(share(now))) width="1.5" height="18" {}
                                }
                            }
                        } }
                        td.wide.muted { (ui::prose(&ui::short(&part.member.message, 200))) }
                    } } }
                } }
                p.muted {
                    @if course.outlook.is_some() { "An outlined bar is planned, and the upright line is now. " }
                    @if rows.iter().any(|it| it.1.class == Class::Failed) { "A failure is marked at its time." }
                }
                (pager.links())
            }
        },
    )
}
