//! One rollout: its progress, its stages, and who has failed or waits.

use std::collections::BTreeMap;

use maud::{Markup, html};
use waveguide_api::Time;
use waveguide_api::resources::*;
use waveguide_api::time::brief;

use super::{limits, rollouts, steering, timeline};
use crate::course::{Class, Course, Part, Subject, tally};
use crate::params::link;
use crate::ui::{self, Tone};
use crate::visit::{Page, Visit};

const MAX_GROUPS: usize = 20;
const MAX_STAGES: usize = 12;

fn bar(counts: &[(Class, usize)]) -> Markup {
    ui::bar(counts.iter().map(|(class, count)| (Tone::from(*class).class(), *count)))
}

fn ending(course: &Course, now: Time) -> Markup {
    let (summary, (started, ended)) = (course.subject.summary(), course.subject.times());
    html! {
        .figure #end { @match (ended.filter(|_| course.subject.has_ended()), &course.outlook) {
            (Some(at), _) => {
                span { "Ended" } b { (ui::relative(at, now)) }
                small { (ui::time(at)) @if let Some(start) = started { ", after " (brief(at.since(start))) } }
            },
            (_, Some(outlook)) if outlook.end > now => {
                span { "Expected end" } b { (ui::relative(outlook.end, now)) }
                small {
                    (ui::time(outlook.end))
                    @if summary.paused || summary.phase != "InProgress" || summary.reason.starts_with("Awaiting") {
                        ", if it went on now"
                    }
                    @if outlook.left_out > 0 {
                        ", without " (ui::count(outlook.left_out, "target")) " that cannot start"
                    }
                }
            },
            (_, Some(outlook)) if outlook.left_out > 0 => {
                span { "Expected end" } b { "Not known" }
                small { (ui::count(outlook.left_out, "target")) " cannot start" }
            },
            _ => { span { "Expected end" } b { "–" } },
        } }
    }
}

fn stages(course: &Course) -> Markup {
    let (names, running, declared) = match &course.subject {
        Subject::Rollout(it) => {
            let own = it.spec.stages.iter().map(|stage| stage.name.clone());
            let names = [Rollout::FIRST_STAGE.into()].into_iter().chain(own).chain([Rollout::LAST_STAGE.into()]);
            (Vec::from_iter(names), it.status.stage.clone(), &it.spec.stages[..])
        }
        Subject::Upgrade(it) => {
            let names = (1..=it.status.remediation_plan.len()).map(|number| format!("batch {number}"));
            (names.collect(), format!("batch {}", course.subject.summary().batch), &[][..])
        }
    };
    let mut parts = BTreeMap::<&str, Vec<&Part>>::new();
    course.parts.values().for_each(|part| parts.entry(&part.stage).or_default().push(part));
    let rule = |name: &str| declared.iter().find(|it| it.name == name);
    let names = Vec::from_iter(names.iter().filter(|name| parts.contains_key(name.as_str()) || rule(name).is_some()));
    let first = names.iter().position(|it| **it == running).unwrap_or(0).saturating_sub(3);
    let shown = &names[first.min(names.len().saturating_sub(MAX_STAGES))..];
    let rows = shown.iter().take(MAX_STAGES).map(|name| (name.as_str(), name.trim_matches(['(', ')'])));
    ui::panel(
        "Stages",
        html! {
            .scroll { table { tbody {
                @for (name, title) in rows.chain(parts.contains_key("").then_some(("", "outside the stages"))) {
                    @let counts = tally(parts.get(name).into_iter().flatten().copied());
                    tr {
                        th scope="row" {
                            (title) " "
                            @if name == running && !name.is_empty() && !course.subject.has_ended() {
                                span.chip { "current" }
                            }
                            @if let Some(stage) = rule(name) { .muted {
                                @if stage.approval == Some(Approval::Manual) {
                                    @if course.subject.rollout().is_some_and(|it| it.is_approved(name)) {
                                        "approved "
                                    } @else {
                                        "needs approval "
                                    }
                                }
                                @if let Some(soak) = &stage.soak { "soaks for " (soak.0) }
                            } }
                        }
                        td.progress { (bar(&counts)) }
                        td { @for (class, count) in counts.iter().filter(|it| it.1 > 0) {
                            span.tally {
                                (Tone::from(*class).icon()) (ui::number(*count)) " " (class.word().to_lowercase())
                            }
                        } }
                    }
                }
            } } }
            @if names.len() > MAX_STAGES { p.muted { (MAX_STAGES) " of " (ui::number(names.len())) " are shown." } }
        },
    )
}

/// The targets of one class, by state and reason. Where only their turn is missing, one reason stands for the others.
fn reasons(visit: &Visit, course: &Course, class: Class, title: &str) -> Markup {
    let mut groups = BTreeMap::<_, Vec<&String>>::new();
    for (name, Part { member, .. }) in course.parts.iter().filter(|(_, part)| part.class == class) {
        let is_routine = ["FarFirst", "Route"].contains(&member.state.as_str());
        let key = (Tone::of(&member.state), &member.state, (!is_routine).then_some(&member.message));
        groups.entry(key).or_default().push(name);
    }
    // The failure of a target that has been deleted, or has left the selection, is only in the status.
    let failures = course.subject.rollout().into_iter().flat_map(|it| &it.status.failures);
    let (failed, gone) =
        ("Failed".to_owned(), failures.filter(|it| class == Class::Failed && !course.parts.contains_key(it.0)));
    gone.for_each(|(name, why)| groups.entry((Tone::Bad, &failed, Some(why))).or_default().push(name));
    html! {
        @if !groups.is_empty() { (ui::panel(title, html! {
            ul.rows { @for ((_, state, message), names) in groups.iter().take(MAX_GROUPS) { li {
                div {
                    (course.parts.get(names[0]).map_or_else(|| ui::badge(state), ui::standing)) " "
                    (ui::targets(names.iter(), 8))
                }
                p { @match message {
                    Some(message) => (ui::prose(message)),
                    None => { "For " (names[0]) ": " (ui::prose(&course.parts[names[0]].member.message)) },
                } }
                @if *state == "Impossible" { (steering::overriding(visit, &course.subject, names[0])) }
            } } }
            @if groups.len() > MAX_GROUPS {
                p {
                    a href={ (visit.query.with(&[("show", class.word()), ("page", "")])) "#timeline" } {
                        "The timeline has the rest."
                    }
                }
            }
        })) }
    }
}

pub fn page(visit: &Visit, address: &str) -> Page {
    let snapshot = &visit.snapshot;
    let Some(subject) = Subject::find(&snapshot.view, address) else {
        return Page::missing("There is no such rollout. It may have been deleted.");
    };
    let (course, summary) = (snapshot.course(subject.clone()), subject.summary());
    let counts = tally(course.parts.values());
    let actions = html! {
        @if !snapshot.survey.terrain.networks.is_empty() {
            a.button href=(link("/topology", &[("by", address)])) { "Topology" }
        }
        (steering::buttons(visit, &subject))
    };
    Page::new(
        &summary.name,
        html! {
            (ui::subheading(("/rollouts", "Rollouts"), &summary.name, rollouts::state(&summary), actions))
            (steering::question(visit, &subject))
            @if let Some(it) = subject.rollout().and_then(Rollout::infeasibility) {
                (ui::callout(Tone::Warn, ui::prose(&it.message)))
            }
            section.panel #progress aria-label="Progress" {
                p.lead { (ui::prose(&summary.details())) }
                p.muted {
                    (summary.kind) " in " (summary.namespace) " · " (ui::short(&subject.steps().join(", then "), 400))
                }
                (bar(&counts))
                .figures {
                    @for (class, count) in counts.into_iter().filter(|it| it.0 <= Class::Done || it.1 > 0) {
                        a.figure id={ "count-" (class.word().to_lowercase()) }
                            href={ (link(&visit.path, &[("show", class.word())])) "#timeline" } {
                            span { (Tone::from(class).icon()) (class.word()) } b { (ui::number(count)) }
                        }
                    }
                    (ending(&course, snapshot.at))
                }
            }
            .columns {
                div {
                    (reasons(visit, &course, Class::Failed, "Failures"))
                    @if !course.parts.is_empty() { (stages(&course)) }
                    (reasons(visit, &course, Class::Waiting, "Why targets wait"))
                }
                div { (limits::panels(snapshot, &course)) }
            }
            (timeline::panel(visit, &course))
        },
    )
}
