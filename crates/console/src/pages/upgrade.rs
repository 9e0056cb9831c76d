//! The nodes with their upgrade status, from which some are chosen to prepare or to commit.

use std::collections::BTreeMap;

use maud::html;
use waveguide_api::Key;
use waveguide_api::resources::*;
use waveguide_planner::rollout::node_headline;

use super::{fleet, rollouts};
use crate::course::Subject;
use crate::params::Params;
use crate::snapshot::{Row, Snapshot};
use crate::ui::{self, Pager, Sorting};
use crate::visit::{Page, Visit};

const FILTERS: [&str; 3] = ["q", "labels", "status"];

fn cell<'a>(row: &'a Row, column: &str) -> &'a str {
    match column {
        "reach" => row.availability,
        "status" => row.upgrade.as_ref().map_or("", |(status, _)| status),
        "version" => &row.version,
        "next" => row.upgrade.as_ref().map_or("", |(_, next)| next),
        _ => row.title(),
    }
}

/// The nodes that the filters leave.
pub fn matching<'a>(snapshot: &'a Snapshot, query: &Params) -> Result<Vec<&'a Row>, String> {
    let mut rows = fleet::matching(snapshot, query)?;
    rows.retain(|row| row.node().is_some() && query.stated("status").is_none_or(|it| cell(row, "status") == it));
    Ok(rows)
}

/// Those with an image step: the open ones in the order in which they run, and then the latest that ended.
pub fn image_rollouts(snapshot: &Snapshot) -> (Vec<Subject>, Vec<Subject>) {
    let has_image =
        |it: &Subject| it.rollout().is_some_and(|it| it.spec.steps.iter().any(|step| !step.image.is_empty()));
    let mut all =
        Vec::from_iter(snapshot.view.estate.rollouts.values().cloned().map(Subject::Rollout).filter(has_image));
    all.sort_by_key(|it| (it.created(), it.rollout().map(|it| it.spec.after.len())));
    let (mut ended, open): (Vec<_>, Vec<_>) = all.into_iter().partition(Subject::has_ended);
    ended.reverse();
    (open, ended)
}

pub fn page(visit: &Visit) -> Page {
    let (snapshot, query, may) = (&*visit.snapshot, &visit.query, visit.may::<Rollout>());
    let (mut rows, fault) =
        matching(snapshot, query).map_or_else(|fault| (Vec::new(), Some(fault)), |rows| (rows, None));
    let (sorting, pager) = (Sorting::new(query), Pager::new(query, rows.len(), Pager::ROWS));
    sorting.sort(&mut rows, |row| cell(row, sorting.column).into());
    let mut statuses = BTreeMap::from_iter(query.stated("status").map(|it| (it, 0)));
    let upgrades = snapshot.rows.iter().filter_map(|row| row.upgrade.as_ref());
    upgrades.for_each(|(status, _)| *statuses.entry(status).or_default() += 1);
    let (open, ended) = image_rollouts(snapshot);
    Page::new(
        "Upgrade",
        html! {
            (ui::heading("Upgrade", html! {
                a.button href="/upgrade/images" { "Manage Upgrade Images" }
                @if may { a.button.danger href="/upgrade/abort" { "Abort" } }
            }))
            @if let Some(fault) = fault { (ui::notice(&fault)) }
            @if snapshot.view.estate.nodes.is_empty() {
                (ui::empty(
                    "There is no node",
                    "This page flashes and boots the images of Linux nodes. `waveguide topology import` declares \
                        nodes, and `waveguide token create --nodes` lets their agents join. Clusters are updated by \
                        rollouts.",
                ))
            } @else {
                @if open.len() + ended.len() > 0 {
                    (ui::panel("Requests", rollouts::table(snapshot, open.iter().take(20).chain(ended.iter().take(3)))))
                }
                section.panel #nodes {
                    .spread {
                        h2 { "Nodes " span.muted { (ui::number(rows.len())) } }
                        @if may { .actions {
                            button.primary form="chosen" name="action" value="prepare" { "Prepare" }
                            button.primary form="chosen" name="action" value="commit" { "Commit" }
                        } }
                    }
                    p { @for (word, count) in &statuses {
                        a.tally href=(query.with(&[("status", word), ("page", "")])) {
                            (ui::badge(word)) (ui::number(*count))
                        }
                    } }
                    form.filters role="search" {
                        (ui::hidden(&[("sort", query.get("sort"))]))
                        (ui::search("Search", query.get("q")))
                        (ui::field("Labels", "labels", query.get("labels"), "site=east"))
                        (ui::choice(
                            "Upgrade Status",
                            "status",
                            query.get("status"),
                            [("", "Any")].into_iter().chain(statuses.keys().map(|it| (*it, *it))),
                        ))
                        button { "Filter" }
                    }
                    @if rows.is_empty() {
                        (ui::empty("No node matches", "Search looks in names, versions and the values of labels."))
                    }
                    form #chosen method="post" action="/upgrade/requests" hidden[rows.is_empty()] {
                        (visit.fields(&FILTERS.map(|field| (field, query.get(field)))))
                        @if may && rows.len() > Pager::ROWS {
                            (ui::tick(
                                &format!("Select all {} that match, on every page", ui::number(rows.len())),
                                "all",
                                false,
                            ))
                        }
                        .scroll { table {
                            thead { tr {
                                @if may {
                                    th.box {
                                        input #page-of-nodes type="checkbox" data-all
                                            aria-label="Select the nodes of this page";
                                    }
                                }
                                (sorting.header("Name", "name")) (sorting.header("Reachability", "reach"))
                                (sorting.header("Upgrade Status", "status"))
                                (sorting.header("Image Version", "version"))
                                (sorting.header("Next Version", "next")) th.wide { "Details" }
                            } }
                            tbody { @for row in pager.of(&rows) {
                                @let node = snapshot.view.world().node(&row.name);
                                @let assignment = snapshot.view.estate.assignments.get(&Key::global(&row.name));
                                tr id={ "row-" (row.name) } {
                                    @if may {
                                        td.box {
                                            input type="checkbox" name="node" value=(row.name)
                                                aria-label={ "Select " (row.name) };
                                        }
                                    }
                                    td { a.name href={ "/targets/" (row.name) } { (ui::short(row.title(), 80)) } }
                                    td { (ui::badge(row.availability)) }
                                    td.status { @if let Some((status, _)) = &row.upgrade { (ui::badge(status)) } }
                                    td.version { (ui::short(&row.version, 100)) }
                                    td.next { (ui::short(cell(row, "next"), 100)) }
                                    td.wide.muted { @if let Some(node) = node {
                                        (ui::prose(&node_headline(node, assignment.map(|it| &**it))))
                                    } }
                                }
                            } }
                        } }
                    }
                    (pager.links())
                }
            }
        },
    )
}
