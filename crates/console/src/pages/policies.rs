//! The policies, and one policy's verdict on each cluster.

use maud::{Markup, html};
use waveguide_api::resources::*;
use waveguide_api::{Key, Object};
use waveguide_client::view::{policy_state, verdict};
use waveguide_planner::contents;

use crate::params::link;
use crate::ui::{self, Pager, Tone};
use crate::visit::{Page, Visit};

const MAX_OBJECTS: usize = 100;

fn shares(counts: &Counts) -> [(&'static str, usize); 4] {
    let Counts { compliant, non_compliant, pending, unknown } = *counts;
    [("Compliant", compliant), ("NonCompliant", non_compliant), ("Pending", pending), ("Unknown", unknown)]
}

fn bar(counts: &Counts) -> Markup {
    ui::bar(shares(counts).map(|(word, count)| (Tone::of(word).class(), count)))
}

fn counts(visit: &Visit, policy: &Policy) -> Counts {
    visit.snapshot.verdicts.get(&policy.key().to_string()).cloned().unwrap_or_default()
}

fn action(policy: &Policy) -> String {
    policy.spec.remediation_action.map_or("per template".into(), |action| action.to_string())
}

pub fn list(visit: &Visit) -> Page {
    let (query, finds, stored) = (&visit.query, visit.query.finder(), &visit.snapshot.view.policies);
    let all = Vec::from_iter(stored.values().filter(|it| finds(&[it.ns(), it.name()])));
    let pager = Pager::new(query, all.len(), Pager::ROWS);
    Page::new(
        "Policies",
        html! {
            (ui::heading("Policies", html! {}))
            @if stored.is_empty() {
                (ui::empty(
                    "There is no policy yet",
                    "A policy says what clusters should have. `waveguide apply -f FILE` takes RHACM's policies as \
                        they are, and a GitSource keeps them in step with a repository.",
                ))
            } @else { section.panel #list aria-label="Policies" {
                form.filters role="search" { (ui::search("Search", query.get("q"))) button { "Filter" } }
                @if all.is_empty() {
                    (ui::empty("No policy matches", "Search looks in names and namespaces."))
                } @else { .scroll { table {
                    thead {
                        tr { th { "Policy" } th { "State" } th { "Action" } th { "Clusters" } th.wide { "Source" } }
                    }
                    tbody { @for policy in pager.of(&all) {
                        @let counts = counts(visit, policy);
                        tr id={ "row-" (policy.id()) } {
                            td {
                                a.name href={ "/policies/" (policy.key()) } { (policy.name()) } .muted { (policy.ns()) }
                            }
                            td { (ui::badge(&policy_state(policy, &counts))) }
                            td { (action(policy)) }
                            td.progress {
                                (bar(&counts))
                                .muted { (ui::number(counts.compliant)) " of " (ui::number(counts.total())) " comply" }
                            }
                            td.wide {
                                @match policy.annotation(git::SOURCE) {
                                    Some(name) => a href="/sources" { (ui::short(name, 80)) },
                                    None => span.muted { "applied" },
                                }
                            }
                        }
                    } }
                } } }
                (pager.links())
            } }
        },
    )
}

pub fn page(visit: &Visit, namespace: &str, name: &str) -> Page {
    let (view, query, key) = (&visit.snapshot.view, &visit.query, Key::new(namespace, name));
    let Some(policy) = view.policies.get(&key) else { return Page::missing("There is no such policy.") };
    let (world, dotted, counts, finds) = (view.world(), key.dotted(), counts(visit, policy), query.finder());
    let placed = view.clusters.keys().filter(|it| finds(&[&it.name])).filter_map(|Key { name, .. }| {
        let assigned = world.policies_of(name).iter().find(|it| it.name == dotted)?;
        Some((name, world.observed(name).and_then(|it| it.on(&dotted, &assigned.revision))))
    });
    let word = |report: Option<&PolicyReport>| verdict(report.and_then(|it| it.compliant));
    let mut rows = Vec::from_iter(placed.filter(|it| query.stated("show").is_none_or(|wanted| word(it.1) == wanted)));
    rows.sort_by_key(|(_, report)| report.is_some_and(|it| it.compliant == Some(Compliance::Compliant)));
    let (pager, objects) = (Pager::new(query, rows.len(), Pager::ROWS), contents::wanted(policy));
    let is_rollable =
        visit.may::<Rollout>() && counts.non_compliant > 0 && policy.spec.remediation_action != Some(Action::Enforce);
    let start = link("/rollouts/new", &[("name", name), ("namespace", namespace), ("step1", &format!("policy:{key}"))]);
    let actions = html! { @if is_rollable { a.button.primary href=(start) { "Roll out" } } };
    Page::new(
        name,
        html! {
            (ui::subheading(("/policies", "Policies"), name, ui::badge(&policy_state(policy, &counts)), actions))
            section.panel #verdicts aria-label="Verdicts" {
                (bar(&counts))
                .figures { @for (word, count) in shares(&counts) {
                    a.figure href=(link(&visit.path, &[("show", word)])) {
                        span { (Tone::of(word).icon()) (word) } b { (ui::number(count)) }
                    }
                } }
            }
            .columns {
                (ui::panel("Clusters", html! {
                    form.filters role="search" {
                        (ui::search("Search", query.get("q")))
                        (ui::choice(
                            "Show",
                            "show",
                            query.get("show"),
                            [("", "All")].into_iter().chain(shares(&counts).map(|it| (it.0, it.0))),
                        ))
                        button { "Filter" }
                    }
                    @if counts.total() == 0 {
                        p.muted { "It is placed on no cluster. A PlacementBinding binds it to a Placement." }
                    }
                    @else if rows.is_empty() { p.muted { "No cluster matches." } }
                    @else { .scroll { table {
                        thead { tr { th { "Cluster" } th { "Verdict" } th.wide { "Details" } } }
                        tbody { @for (cluster, report) in pager.of(&rows) { tr id={ "row-" (cluster) } {
                            td { (ui::target(cluster)) } td { (ui::badge(&word(*report))) }
                            td.wide.muted {
                                @for template in report.iter().flat_map(|it| it.details.first()) {
                                    (ui::prose(template.message()))
                                }
                            }
                        } } }
                    } } }
                    (pager.links())
                }))
                (ui::panel("Facts", html! { dl.stacked {
                    dt { "Namespace" } dd { (namespace) }
                    dt { "Action" } dd { (action(policy)) }
                    @if let Some(source) = policy.annotation(git::SOURCE) {
                        dt { "From Git" }
                        dd {
                            a href="/sources" { (ui::short(source, 80)) } " "
                            (ui::short(policy.annotation(git::FILE).unwrap_or_default(), 300))
                        }
                    }
                    @if !policy.status.placement.is_empty() { dt { "Placed by" } }
                    @for it in policy.status.placement.iter().take(20) { dd { (it.placement_binding) } }
                    dt { "Templates" }
                    @for template in policy.spec.templates.iter().take(MAX_OBJECTS) {
                        dd { (ui::short(template.name(), 200)) }
                    }
                    @if !objects.is_empty() { dt { "Objects" } }
                    @for object in objects.iter().take(MAX_OBJECTS) {
                        @let text = |pointer|
                            ui::short(object.pointer(pointer).and_then(|it| it.as_str()).unwrap_or_default(), 200);
                        dd { (text("/kind")) " " (Key::new(text("/metadata/namespace"), text("/metadata/name"))) }
                    }
                } }))
            }
        },
    )
}
