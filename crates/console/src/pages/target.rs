//! One target: why it waits, its policies with their diffs, its operators or slots, and its history.

use maud::{Markup, html};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object, Time};
use waveguide_client::view::{Judgement, View, verdict};
use waveguide_client::{changes, nodes};
use waveguide_planner::cgu::first_contact;
use waveguide_planner::config;

use crate::course::{Class, Subject};
use crate::job::Job;
use crate::params::link;
use crate::particulars::Particulars;
use crate::ui::{self, Tone};
use crate::visit::{Page, Visit};

const MAX_HISTORY: usize = 40;
const MAX_DIFF_BYTES: usize = 200_000;
const MAX_ROWS: usize = 200;

fn waits(visit: &Visit, name: &str) -> Markup {
    let (snapshot, view) = (&visit.snapshot, &visit.snapshot.view);
    let origins = first_contact::Origins { sources: &snapshot.sources, placements: &snapshot.placements };
    let cluster = view.clusters.get(&Key::global(name));
    let contact = cluster.and_then(|it| view.first_contact(it, origins, first_contact::running(&view.world())));
    let parts = Vec::from_iter(snapshot.courses.iter().filter_map(|course| Some((course, course.parts.get(name)?))));
    let lock = view.ledger.of(name).filter(|(grant, _)| grant.state == GrantState::Revoked);
    let is_waiting = contact.is_some() || parts.iter().any(|(_, part)| part.class == Class::Waiting);
    ui::panel(
        if is_waiting { "Why it waits" } else { "Rollouts" },
        html! {
            ul.rows {
                @if let Some(wait) = &contact {
                    li {
                        div { (ui::badge(&wait.reason.to_string())) " Its first contact" }
                        p { (ui::prose(&wait.message)) }
                    }
                }
                @for (course, part) in parts.iter().take(20) {
                    li {
                        div {
                            (ui::standing(part)) " "
                            a href=(course.subject.href()) { (course.subject.key()) }
                        }
                        p { (ui::prose(&part.member.message)) }
                        @if let Some(at) = part.member.clears_at {
                            p.muted { "That should clear " (ui::relative(at, snapshot.at)) "." }
                        }
                    }
                }
                @if let Some((_, holder)) = lock {
                    li {
                        "It stays locked until its agent confirms that it has stopped enforcing " (holder.rollout) "."
                    }
                } @else if parts.is_empty() && contact.is_none() {
                    li.muted { "No open rollout includes it, so it waits for nothing." }
                }
            }
        },
    )
}

/// `room` is how many bytes of diffs the page may still take.
fn policy(judged: &Judgement, rendered: Option<&Policy>, room: &mut usize) -> Markup {
    let mut pieces = Vec::new();
    for template in judged.failing() {
        pieces.push(html! { p { (ui::prose(template.message())) } });
        pieces.extend(changes::entries(template, rendered).iter().map(|entry| {
            html! {
                @for sentence in &entry.sentences { p.change { (ui::prose(sentence)) } }
                @if !entry.detail.is_empty() { (ui::diff(&entry.detail)) }
            }
        }));
    }
    pieces.retain(|piece| {
        *room = room.saturating_sub(piece.0.len());
        *room > 0
    });
    html! {
        li id={ "policy-" (judged.policy) } {
            div {
                (ui::badge(&verdict(judged.compliant))) " "
                a href={ "/policies/" (judged.policy) } { (judged.policy) } " "
                @if let Some(action) = judged.action { span.chip { (action) } }
            }
            @if judged.compliant.is_none() { p.muted { "The cluster has not judged the current revision." } }
            @for piece in pieces { (piece) }
        }
    }
}

fn operators(operators: &Operators) -> Markup {
    ui::panel(
        "Operators",
        html! {
            @if !operators.error.is_empty() { (ui::callout(Tone::Warn, ui::prose(&operators.error))) }
            @if operators.items.is_empty() { p.muted { "No operator is installed." } } @else {
                .scroll { table {
                    thead {
                        tr {
                            @for title in ["Package", "Namespace", "Version", "Channel", "Phase", "Details"] {
                                th { (title) }
                            }
                        }
                    }
                    tbody { @for it in operators.items.iter().take(MAX_ROWS) { tr {
                        @for text in [&it.package, &it.namespace, &it.version, &it.channel] {
                            td { (ui::short(text, 100)) }
                        }
                        td { @if !it.phase.is_empty() { (ui::badge(&it.phase)) } }
                        td {
                            @if !it.next.is_empty() { "Next: " (ui::short(&it.next, 100)) ". " }
                            @if !it.awaiting_approval.is_empty() {
                                "It waits for approval of " (ui::short(&it.awaiting_approval, 100)) ". "
                            }
                            (ui::short(&it.message, 300))
                        }
                    } } }
                } }
            }
        },
    )
}

fn slots(visit: &Visit, name: &str, node: &NodeReport) -> Markup {
    let slot =
        |it: &SlotContent| html! { (ui::short(&it.title(), 200)) span.muted { " · slot " (ui::short(&it.slot, 40)) } };
    let standing = config::standing(name, &visit.snapshot.view.scene());
    let drift = visit.snapshot.view.scene().config_of(name).and_then(|(wanted, it)| it.drift_from(wanted));
    let outputs = node.revert.iter().flat_map(|it| [("health output", &it.health_output), ("log", &it.boot_log)]);
    ui::panel(
        "Image and config",
        html! {
            dl {
                dt { "Running" } dd { (slot(&node.running)) }
                dt { "Spare" }
                dd {
                    @match &node.spare {
                        Some(it) => (slot(it)),
                        None => span.muted { "No image that is known to be whole" },
                    }
                }
                dt { "Upgrade" } dd { (ui::badge(&nodes::upgrade(node))) " " (ui::prose(&node.headline())) }
                @if !node.board.is_empty() { dt { "Board" } dd { (ui::short(&node.board, 200)) } }
                @if !node.fault.is_empty() {
                    dt { "Health" } dd { (ui::badge("Unhealthy")) " " (ui::prose(&node.fault)) }
                }
                @if let Some(it) = standing {
                    dt { "Config" } dd { (ui::badge(it.state)) " " (ui::prose(&it.message)) }
                }
                @if let Some(network) = &node.network {
                    @if !network.node_prefix.is_empty() { dt { "Prefix" } dd { (ui::short(&network.node_prefix, 50)) } }
                    @for it in network.pop.iter().flat_map(|pop| &pop.sessions).take(MAX_ROWS) {
                        dt { "BGP" } dd { (ui::badge(&it.state.to_string())) " " (ui::short(&it.neighbour, 50)) }
                    }
                    @for it in network.interfaces.iter().take(MAX_ROWS) {
                        dt { "CPE" }
                        dd { (ui::short(&it.name, 64)) @if it.is_up { " is up " } @else { " is down " } (ui::short(&it.prefix, 50)) }
                    }
                    @for it in network.troubles().iter().take(MAX_ROWS) { dt { "Network" } dd { (ui::prose(it)) } }
                }
            }
            @if let Some(drift) = drift {
                details #drift {
                    summary { "Its config differs in " (ui::count(drift.count, "key")) }
                    ul { @for key in drift.keys.iter().take(MAX_ROWS) { li.change { (ui::key(key)) } } }
                    @if drift.count > drift.keys.len() {
                        p.muted { "And " (ui::number(drift.count - drift.keys.len())) " more." }
                    }
                }
            }
            @for (title, text) in outputs {
                @if !text.is_empty() {
                    details { summary { "The failed boot's " (title) } pre tabindex="0" { (ui::short(text, 20_000)) } }
                }
            }
        },
    )
}

fn history(view: &View, name: &str, report: Option<&TargetReport>, judgements: &[Judgement]) -> Markup {
    let mut all = Vec::<(Option<Time>, Markup)>::new();
    if let Some(TargetReport { identity, connection, observed, .. }) = report {
        all.push((identity.joined_at, html! { "Its agent joined." }));
        all.push((
            connection.since,
            html! { @if connection.connected { "It connected." } @else { "It lost its connection." } },
        ));
        if let Some(node) = &observed.node {
            all.extend(node.revert.iter().map(|it| (it.at, html! { "It " (ui::prose(&it.sentence())) "." })));
            all.extend(
                node.rejected.iter().map(|it| (Some(it.at), html! { "It rejected " (ui::prose(&it.version)) "." })),
            );
        }
    }
    for (judged, template) in judgements.iter().flat_map(|judged| judged.templates.iter().map(move |it| (judged, it))) {
        let entry =
            |it: &HistoryEntry| (it.last_timestamp, html! { b { (judged.policy) } " " (ui::prose(&it.message)) });
        all.extend(template.history.iter().map(entry));
    }
    for subject in Subject::all(view) {
        let outcome = match &subject {
            Subject::Rollout(it) => view
                .estate
                .outcome(name, it.id())
                .filter(|it| it.state != WorkState::Working)
                .map(|work| (work.since.or(subject.times().0), work.state.to_string(), work.message.clone())),
            Subject::Upgrade(it) => it.status.clusters.iter().find(|it| it.name == name).map(|it| {
                let word = if it.state == Some(OutcomeState::Complete) { "Complete" } else { "TimedOut" };
                (subject.times().1, word.into(), String::new())
            }),
        };
        all.extend(outcome.map(|(at, word, message)| {
            let rollout = html! { a href=(subject.href()) { (subject.key()) } };
            (at, html! { (ui::badge(&word)) " in " (rollout) " " (ui::prose(&message)) })
        }));
    }
    let mut all = Vec::from_iter(all.into_iter().filter_map(|(at, what)| Some((at?, what))));
    all.sort_by_key(|(at, _)| *at);
    ui::panel(
        "History",
        html! {
            @if all.is_empty() { p.muted { "Nothing has happened to it yet." } }
            ol.history {
                @for (at, what) in all.iter().rev().take(MAX_HISTORY) { li { (ui::time(*at)) div { (what) } } }
            }
        },
    )
}

pub async fn page(visit: &Visit, name: &str) -> Page {
    let (snapshot, desk, key) = (&visit.snapshot, &visit.desk, Key::global(name));
    let Some(row) = snapshot.row(name) else { return Page::missing("The fleet has no cluster or node of this name.") };
    let start = || {
        let (snapshot, name) = (snapshot.clone(), name.to_owned());
        Job::start(desk, async move |desk| Particulars::read(&desk, &snapshot.view, &name).await)
    };
    let job = desk.targets.read(name, snapshot.began, start).await;
    let read = job.as_ref().and_then(|it| it.result());
    let own = read.and_then(|it| it.as_ref().ok());
    let view = own.and_then(|it| it.view.as_ref()).unwrap_or(&snapshot.view);
    let report = own.and_then(|it| it.report.as_ref()).or(view.reports.get(&key).map(|it| &**it));
    let observed = report.map(|it| &it.observed);
    let mut judgements = view.judgements_by(name, observed);
    judgements.sort_by_key(|it| it.compliant == Some(Compliance::Compliant));
    let (mut policies, mut room) = (Vec::new(), MAX_DIFF_BYTES);
    for judged in judgements.iter().take(MAX_ROWS) {
        policies.push(policy(judged, own.and_then(|it| it.rendered.get(&judged.policy)), &mut room));
    }
    let is_linked =
        snapshot.survey.terrain.id(name).is_some_and(|id| snapshot.survey.terrain.targets[id].vertex.is_some());
    let actions = html! {
        @if is_linked { a.button href=(link("/topology", &[("select", name)])) { "Show in the topology" } }
        @if row.node().is_some() && visit.may::<NodeConfig>() {
            a.button href=(link("/config/node", &[("node", name)])) { "Node config" }
        }
    };
    Page::new(
        name,
        html! {
            (ui::subheading(
                ("/", "Fleet"),
                &ui::short(row.title(), 100),
                html! {
                    (ui::badge(row.availability)) (ui::badge(&row.compliance))
                    @if let Some(node) = observed.and_then(|it| it.node.as_ref()) {
                        @if !node.fault.is_empty() { (ui::badge("Unhealthy")) }
                        @if nodes::upgrade(node) != "NONE" { (ui::badge(&nodes::upgrade(node))) }
                    }
                },
                actions,
            ))
            @if let Some(Err(why)) = read {
                (ui::notice(&format!("warning: its diffs, operators and logs are left out: {why}")))
            }
            .columns {
                div {
                    (waits(visit, name))
                    @if row.node().is_none() {
                        (ui::panel("Policies", html! {
                            @if policies.is_empty() { p.muted { "No policy is placed on it." } }
                            ul.rows { @for it in &policies { (it) } }
                            @if room == 0 || judgements.len() > MAX_ROWS {
                                p.muted { (ui::prose(&format!("There is more. `waveguide diff {name}` has all."))) }
                            }
                        }))
                    }
                    @if let Some(node) = observed.and_then(|it| it.node.as_ref()) { (slots(visit, name, node)) }
                    @if let Some(all) = observed.and_then(|it| it.cluster.operators.as_ref()) { (operators(all)) }
                    @if read.is_none() { (ui::working("Reading its details")) }
                    (history(view, name, report, &judgements))
                }
                (ui::panel("Facts", html! {
                    dl.stacked {
                        dt { (row.kind()) } dd { (name) }
                        dt { "Connection" } dd { (ui::dated(&ui::sentence(&view.availability(name).1))) }
                        @if !row.version.is_empty() { dt { "Version" } dd { (ui::short(&row.version, 200)) } }
                        @if let Some(it) = observed.filter(|it| !it.agent_version.is_empty()) {
                            dt { "Agent" } dd { (ui::short(&it.agent_version, 60)) @if it.read_only { ", read-only" } }
                            @if row.node().is_none() && it.cluster.operators.is_none() && own.is_some() {
                                dt { "Operators" } dd { "It reports none." }
                            }
                        }
                        @if row.labels().keys().any(|key| key != "name") {
                            dt { "Labels" } dd { (ui::labels(row.labels(), 100)) }
                        }
                        @for (index, remark) in snapshot.view.remarks(name, &mut snapshot.limits()).iter().enumerate() {
                            @if index == 0 { dt { "Remarks" } }
                            dd { (ui::prose(remark)) }
                        }
                    }
                }))
            }
        },
    )
}
