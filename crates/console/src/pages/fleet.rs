//! The totals, and the table of targets.

use std::collections::BTreeMap;

use maud::{Markup, html};
use waveguide_api::selector::Selector;

use super::rollouts;
use crate::params::Params;
use crate::snapshot::{Row, Snapshot};
use crate::ui::{self, Pager, Sorting, Tone};
use crate::visit::{Page, Visit};

const NO_VERSION: &str = "unknown";
const SHADES: [&str; 5] = ["v1", "v2", "v3", "v4", "v5"];
/// The columns that have totals, by their fields.
const FACETS: [(&str, &str); 3] = [("reach", "Reachability"), ("compliance", "Compliance"), ("version", "Versions")];

fn cell<'a>(row: &'a Row, column: &str) -> &'a str {
    match column {
        "kind" => row.kind(),
        "reach" => row.availability,
        "compliance" => &row.compliance,
        "version" if row.version.is_empty() => NO_VERSION,
        "version" => &row.version,
        _ => row.title(),
    }
}

/// The rows that the fields `q` and `labels` leave.
pub fn matching<'a>(snapshot: &'a Snapshot, query: &Params) -> Result<Vec<&'a Row>, String> {
    let selector = Selector::parse(query.get("labels")).map_err(|why| format!("error: Labels: {why}"))?;
    let (finds, is_searched) = (query.finder(), query.stated("q").is_some());
    let is_found = |row: &Row| {
        let own = [&row.name, row.title(), &row.version].into_iter();
        finds(&Vec::from_iter(own.chain(row.labels().values().map(String::as_str))))
    };
    Ok(snapshot.rows.iter().filter(|row| selector.matches(row.labels()) && (!is_searched || is_found(row))).collect())
}

fn total(query: &Params, rows: &[&Row], (field, title): (&str, &str)) -> Markup {
    let mut counts = BTreeMap::<&str, usize>::new();
    rows.iter().for_each(|row| *counts.entry(cell(row, field)).or_default() += 1);
    let (mut counts, is_version) = (Vec::from_iter(counts), field == "version");
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let rest = counts.split_off(counts.len().min(if is_version { SHADES.len() } else { 12 }));
    let others = rest.iter().map(|(_, count)| count).sum::<usize>();
    let class = |index: usize, word| if is_version { SHADES[index] } else { Tone::of(word).class() };
    let shares = counts.iter().enumerate().map(|(index, (word, count))| (class(index, word), *count));
    ui::panel(
        title,
        html! {
            (ui::bar(shares.chain([("idle", others)])))
            ul.legend {
                @for (index, (word, count)) in counts.iter().enumerate() {
                    @let is_on = query.get(field) == *word;
                    li {
                        a href=(query.with(&[(field, if is_on { "" } else { word }), ("page", "")]))
                            aria-current=[is_on.then_some("true")] {
                            @if is_version {
                                span class={ "swatch " (SHADES[index]) } {}
                            } @else {
                                (Tone::of(word).icon())
                            }
                            span.word title=(ui::short(word, 200)) { (ui::short(word, 60)) }
                            b { (ui::number(*count)) }
                        }
                    }
                }
                @if others > 0 {
                    li {
                        span {
                            span.swatch.idle {} span.word { (ui::count(rest.len(), "other")) }
                            b { (ui::number(others)) }
                        }
                    }
                }
            }
        },
    )
}

fn line(snapshot: &Snapshot, row: &Row) -> Markup {
    let course = row.course.map(|index| &snapshot.courses[index]);
    html! {
        tr id={ "row-" (row.name) } {
            td { a.name href={ "/targets/" (row.name) } { (ui::short(row.title(), 80)) } }
            td.wide { (row.kind()) }
            td { (ui::badge(row.availability)) }
            td { (ui::badge(&row.compliance)) }
            td.version { (ui::short(&row.version, 60)) }
            td {
                @if let Some((course, part)) = course.and_then(|it| Some((it, it.parts.get(&row.name)?))) {
                    (ui::standing(part)) " "
                    a.muted href=(course.subject.href()) { (course.subject.key().name) }
                }
            }
            td.wide { (ui::labels(row.labels(), ui::ROW_LABELS)) }
        }
    }
}

pub fn page(visit: &Visit) -> Page {
    let (snapshot, query) = (&*visit.snapshot, &visit.query);
    if snapshot.rows.is_empty() {
        let advice = match visit.desk.hub.info.is_ocm() {
            true => "The OCM hub has no ManagedCluster. Import one there, and it shows here.",
            false => {
                "`waveguide token create` makes a token with which an agent joins. `waveguide topology import` \
                declares a whole network's nodes from its file."
            }
        };
        return Page::new(
            "Fleet",
            html! { (ui::heading("Fleet", html! {})) (ui::empty("No target has joined yet", advice)) },
        );
    }
    let (mut found, fault) =
        matching(snapshot, query).map_or_else(|fault| (Vec::new(), Some(fault)), |rows| (rows, None));
    let has = |row: &Row, field: &str| query.stated(field).is_none_or(|wanted| cell(row, field) == wanted);
    found.retain(|row| has(row, "kind"));
    let mut rows = Vec::from_iter(found.iter().copied().filter(|row| FACETS.iter().all(|(field, _)| has(row, field))));
    let (sorting, pager) = (Sorting::new(query), Pager::new(query, rows.len(), Pager::ROWS));
    sorting.sort(&mut rows, |row| cell(row, sorting.column).into());
    let nodes = snapshot.rows.iter().filter(|row| row.node().is_some()).count();
    let sizes = [(snapshot.rows.len() - nodes, "cluster"), (nodes, "node")].into_iter().filter(|it| it.0 > 0);
    let sizes = Vec::from_iter(sizes.map(|(count, noun)| ui::count(count, noun))).join(" and ");
    let kept = ["reach", "compliance", "version", "sort"].map(|field| (field, query.get(field)));
    Page::new(
        "Fleet",
        html! {
            (ui::heading("Fleet", html! { span.muted { (sizes) } }))
            @if let Some(fault) = fault { (ui::notice(&fault)) }
            @for finding in snapshot.findings.iter().take(3) { (ui::callout(Tone::Warn, ui::prose(finding))) }
            @if snapshot.findings.len() > 3 { p.muted { (ui::prose("`waveguide status` lists more warnings.")) } }
            @if !found.is_empty() { .cards #totals { @for facet in FACETS { (total(query, &found, facet)) } } }
            @if !snapshot.courses.is_empty() {
                (ui::panel(
                    "Open rollouts", rollouts::table(snapshot, snapshot.courses.iter().take(3).map(|it| &it.subject))
                ))
            }
            section.panel #targets {
                h2 { "Targets " span.muted { (ui::number(rows.len())) } }
                form.filters role="search" {
                    (ui::hidden(&kept))
                    (ui::search("Search", query.get("q")))
                    (ui::field("Labels", "labels", query.get("labels"), "site=east,tier!=test"))
                    (ui::choice(
                        "Kind", "kind", query.get("kind"), [("", "Any"), ("Cluster", "Clusters"), ("Node", "Nodes")]
                    ))
                    button { "Filter" }
                    @if rows.len() < snapshot.rows.len() { a.button href="/" { "Clear" } }
                }
                @if rows.is_empty() {
                    (ui::empty("No target matches", "Search looks in names, versions and the values of labels."))
                } @else {
                    .scroll { table {
                        thead { tr {
                            (sorting.header("Name", "name")) th.wide { "Kind" }
                            (sorting.header("Reachability", "reach"))
                            (sorting.header("Compliance", "compliance")) (sorting.header("Version", "version"))
                            th { "Rollout" } th.wide { "Labels" }
                        } }
                        tbody { @for row in pager.of(&rows) { (line(snapshot, row)) } }
                    } }
                    (pager.links())
                }
            }
        },
    )
}
