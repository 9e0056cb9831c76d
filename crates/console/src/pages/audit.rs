//! Who changed what. Only the embedded store sees people's writes; elsewhere the page has the rollouts' events.

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use maud::{Markup, html};
use serde_json::Value;
use waveguide_api::protocol::AUDIT_PATH;
use waveguide_api::resources::{ClusterGroupUpgrade, Event, Role, Rollout};
use waveguide_api::{Key, Object, Time};
use waveguide_client::{rest, view};
use waveguide_hub::audit;

use crate::job::Job;
use crate::params::link;
use crate::ui::{self, Pager, Tone};
use crate::visit::{Forbidden, Page, Visit};

const COLUMNS: [&str; 11] =
    ["targets", "time", "user", "role", "verb", "resource", "namespace", "name", "code", "dryRun", "from"];

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => waveguide_planner::some(items.iter().map(words)),
        other => other.to_string(),
    }
}

fn line(entry: &Value) -> Markup {
    let text = |field: &str| ui::short(&words(&entry[field]), 200);
    let rest = entry
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, it)| !COLUMNS.contains(&field.as_str()) && !words(it).is_empty());
    html! {
        tr {
            td { @if let Some(at) = Time::parse(&text("time")) { (ui::time(at)) } }
            td.whole { (text("user")) .muted { (text("role")) " " (text("from")) } }
            td { (text("verb")) @if entry["dryRun"] == true { " " span.chip { "dry run" } } }
            td { (text("resource")) " " b { (Key::new(text("namespace"), text("name"))) (text("targets")) } }
            td { @match entry["code"].as_u64() {
                Some(code @ (401 | 403)) => (Tone::Bad.badge(&format!("Refused {code}"))),
                Some(code @ 400..) => (Tone::Warn.badge(&format!("Failed {code}"))),
                _ => (Tone::Good.badge("Done")),
            } }
            td.wide.muted {
                @for (field, value) in rest.take(6) { div { (field) ": " (ui::short(&words(value), 400)) } }
            }
        }
    }
}

async fn log(visit: &Visit) -> Result<Markup> {
    let (query, desk) = (&visit.query, &visit.desk);
    ensure!(visit.rights.role != Some(Role::Viewer), Forbidden("a viewer may not read the audit log".into()));
    // Only what a credential does is recorded with a role.
    let search = format!("{} {}", query.get("q"), query.stated("people").map_or("", |_| "\"role\":"));
    let path = link(AUDIT_PATH, &[("search", search.trim()), ("before", query.get("before"))]);
    let start = || {
        let path = path.clone();
        Job::start(desk, async move |desk| {
            let asked = async { rest::unless(404, rest::call(&desk.hub.client, Method::GET, &path, &()).await) };
            desk.ask(asked).await?.context("this hub is too old to serve its audit log")
        })
    };
    let job = desk.audits.read(&path, visit.snapshot.began, start).await;
    let Some(read) = job.as_ref().and_then(|it| it.result()) else { return Ok(ui::working("Reading the log")) };
    let audit::Page { items, next } = read.as_ref().map_err(|why| anyhow!("{why}"))?;
    Ok(html! {
        @if items.is_empty() {
            @if next.is_empty() {
                (ui::empty("There is no entry", "Each write is recorded with who made it, and never with its values."))
            }
            @else { (ui::empty("No entry matches in this part of the log", "Older goes on searching.")) }
        } @else { .scroll { table {
            thead {
                tr {
                    @for title in ["Time", "Who", "Action", "Object", "Result"] { th { (title) } } th.wide { "Details" }
                }
            }
            tbody { @for entry in items { (line(entry)) } }
        } } }
        nav.pager aria-label="Pages" {
            @if query.stated("before").is_some() { a.button href=(query.with(&[("before", "")])) { "Newest" } }
            @if !next.is_empty() { a.button href=(query.with(&[("before", next)])) { "Older" } }
        }
    })
}

async fn events(visit: &Visit) -> Result<Markup> {
    let (all, finds) = (view::load::<Event>(&visit.desk.cached, None).await?, visit.query.finder());
    let is_own = |it: &Event| [Rollout::KIND, ClusterGroupUpgrade::KIND].contains(&it.regarding.kind.as_str());
    let mut events =
        Vec::from_iter(all.values().filter(|it| is_own(it) && finds(&[&it.regarding.name, &it.reason, &it.note])));
    events.sort_by(|a, b| b.event_time.cmp(&a.event_time));
    let pager = Pager::new(&visit.query, events.len(), Pager::ROWS);
    Ok(html! {
        @if events.is_empty() {
            (ui::empty("There is no event", "The API server keeps rollouts' events for about an hour."))
        } @else {
            .scroll { table {
                thead { tr { @for title in ["Time", "Rollout", "Event", "Details"] { th { (title) } } } }
                tbody { @for event in pager.of(&events) { tr {
                    td { (ui::time(event.created())) } td { (event.regarding.key()) }
                    td { (if event.r#type == "Warning" { Tone::Warn } else { Tone::Good }.badge(&event.reason)) }
                    td { (ui::prose(&event.note)) }
                } } }
            } }
            (pager.links())
        }
    })
}

pub async fn page(visit: &Visit) -> Result<Page> {
    let is_embedded = visit.desk.hub.info.is_embedded();
    let entries = if is_embedded { log(visit).await? } else { events(visit).await? };
    Ok(Page::new(
        "Audit log",
        html! {
            (ui::heading("Audit log", html! {}))
            @if !is_embedded { (ui::callout(Tone::Idle, html! {
                "On this store people's writes never pass the hub, so the API server's own audit log has who made \
                    them. Below are the rollouts' recent events."
            })) }
            section.panel #entries aria-label="Entries" {
                form.filters role="search" {
                    (ui::search("Search", visit.query.get("q")))
                    @if is_embedded {
                        (ui::choice("By", "people", visit.query.get("people"), [("", "Anyone"), ("1", "People only")]))
                    }
                    button { "Filter" }
                }
                (entries)
            }
        },
    ))
}
