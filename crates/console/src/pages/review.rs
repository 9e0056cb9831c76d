//! The pending changes of config: what they restart, what someone else has changed meanwhile, and submitting them.

use anyhow::{Result, ensure};
use maud::{Markup, html};
use serde_json::Value;
use waveguide_api::Object;
use waveguide_api::resources::{Effect, NodeConfig, git};
use waveguide_client::layers::edit::Editor;
use waveguide_client::layers::impact::{Impact, shown};
use waveguide_client::note;
use waveguide_nodeconfig::{Layers, key};

use super::config;
use crate::draft::{self, Draft, Spot};
use crate::job::{Done, Job};
use crate::ui::{self, Tone};
use crate::visit::{Page, Visit};

const PAGE: &str = "/config/review";
const MAX_GROUPS: usize = 20;
const MAX_KEYS: usize = 20;
/// What a change restarts also depends on what nodes run, so it is worked out anew after this many seconds.
const LASTS: i64 = 300;

pub type Review = Job<Impact>;

fn line(visit: &Visit, layers: &Layers, draft: &Draft, spot: &Spot) -> Markup {
    let (name, now) = (key::format(&spot.path), spot.value(layers));
    let value = |value: Option<&Value>, none: &str| match value {
        Some(it) => html! { code { (ui::short(&shown(&layers.secrets().mask(&spot.path, it)), 200)) } },
        None => html! { span.muted { (none) } },
    };
    let (seen, is_conflict) = (draft.mark(now), draft.conflicts(layers, spot));
    let button = |action, label| {
        visit.button(
            "/config/pending",
            &[("node", &spot.node), ("key", &name), ("action", action), ("seen", &seen)],
            "small",
            label,
        )
    };
    html! {
        tr {
            td {
                a href=(config::address(&spot.node, "")) {
                    @if spot.node.is_empty() { "Network" } @else { "Node " (spot.node) }
                }
            }
            td.key { a href=(config::address(&spot.node, &name)) { (ui::key(&name)) } }
            td.value data-title="Stored now" {
                (value(now, "no override")) @if is_conflict { div { (Tone::Bad.badge("Changed by someone else")) } }
            }
            td.value data-title="Yours" { (value(draft.changes.get(spot).and_then(|it| it.to.as_ref()), "removed")) }
            td { .actions {
                @if is_conflict {
                    (button("insist", "Use mine")) (button("discard", "Keep theirs"))
                } @else {
                    (button("discard", "Discard"))
                }
            } }
        }
    }
}

fn effects(impact: &Impact) -> Markup {
    let groups = impact.groups();
    ui::panel(
        "What this restarts",
        html! {
            p.lead { (impact.sentence()) }
            ul.rows { @for group in groups.iter().take(MAX_GROUPS) { li {
                @let tone = if group[0].effect == Effect::Live { Tone::Good } else { Tone::Warn };
                @let actions = group[0].actions.join(", ");
                @let effect = group[0].consequence().replace(&format!(" ({actions})"), "");
                div { span.tally { (tone.icon()) b { (ui::sentence(&effect)) } } }
                p.muted { (ui::short(&actions, 2000)) }
                p { (ui::targets(group.iter().map(|it| &it.name), 12)) }
                @for change in group[0].changes.iter().take(MAX_KEYS) {
                    p.change { (ui::short(&change.key, 200)) ": " (change.sides().join(" → ")) }
                }
                @if group[0].changes.len() > MAX_KEYS {
                    p.muted { "And " (group[0].changes.len() - MAX_KEYS) " more keys." }
                }
                @if let Some(drift) = group[0].drift() { p.muted { "It is sent " (drift) "." } }
            } } }
            @if groups.len() > MAX_GROUPS { p.muted { "And " (groups.len() - MAX_GROUPS) " other changes." } }
        },
    )
}

pub async fn page(visit: &Visit) -> Result<Page> {
    visit.require::<NodeConfig>()?;
    let (layers, draft) = (visit.desk.layers().await?, visit.session.draft.lock().clone());
    let heading = |actions| ui::subheading(("/config", "Node Config"), "Review the pending changes", html! {}, actions);
    if draft.changes.is_empty() {
        let advice = "Select a value's row, and save a new one. It waits here until you submit it.";
        return Ok(Page::new("Review", html! { (heading(html! {})) (ui::empty("No change is pending", advice)) }));
    }
    let has_conflict = draft.changes.keys().any(|spot| draft.conflicts(&layers, spot));
    let name = format!("{} {} {}", draft.stamp(), layers.revision(), visit.snapshot.at.0 / LASTS);
    let review = (!has_conflict).then(|| {
        let draft = draft.clone();
        visit.session.reviews.get_or_put(&name, || {
            Job::start(&visit.desk, async move |desk| {
                Ok(Editor::new(&desk.cached, &|fleet, _| draft.edit(fleet)).commit(true).await?.impact)
            })
        })
    });
    let done = match &review {
        Some(job) => job.peek().await,
        None => None,
    };
    let is_held = |it: &&NodeConfig| it.label_map().keys().any(|key| key.starts_with(git::HELD_BY));
    let from_git = draft.changes.keys().filter_map(|spot| draft::stored(&layers, &spot.node)).find(is_held);
    Ok(Page::new(
        "Review",
        html! {
            (heading(html! {
                (visit.button("/config/pending", &[("action", "clear")], "", "Discard all"))
                @if done.is_some_and(|it| it.result.is_ok()) {
                    (visit.button(PAGE, &[("stamp", &draft.stamp())], "primary", "Submit"))
                }
            }))
            @if has_conflict {
                (ui::callout(Tone::Bad, html! {
                    strong { "Someone else has changed a value since you saw it. " }
                    "Choose which one stays before you submit."
                }))
            } @else { @for layer in draft.overtaken(&layers).take(5) {
                (ui::callout(Tone::Wait, html! {
                    "Someone else has edited " (layer.title())
                    " since you began. Their changes are to other keys, and stay."
                }))
            } }
            @if let Some(layer) = from_git {
                (ui::notice(
                    &format!("warning: {} comes from Git, and the next sync restores what that sets.", layer.name())
                ))
            }
            @if let Some(Done { result, notes }) = done {
                @for note in notes { (ui::notice(note)) }
                @if let Err(why) = result { (ui::notice(&format!("error: {why}"))) }
            }
            (ui::panel("Changes", html! { .scroll { table.stacks {
                thead {
                    tr {
                        th { "Layer" } th { "Field" } th { "Stored now" } th { "Yours" }
                        th { span.unseen { "Actions" } }
                    }
                }
                tbody { @for spot in draft.changes.keys() { (line(visit, &layers, &draft, spot)) } }
            } } }))
            @match done {
                Some(Done { result: Ok(impact), .. }) => (effects(impact)),
                None if !has_conflict => (ui::working("Working out what this restarts")),
                _ => {},
            }
        },
    ))
}

/// Drops pending changes, or lets one replace what someone else has stored.
pub fn settle(visit: &Visit) -> Result<String> {
    visit.require::<NodeConfig>()?;
    let (form, mut draft) = (&visit.form, visit.session.draft.lock());
    let spot = Spot { node: form.get("node").into(), path: key::parse(form.exact("key")) };
    match form.get("action") {
        "clear" => draft.changes.clone().keys().for_each(|spot| draft.discard(spot)),
        "insist" => draft.changes.get_mut(&spot).into_iter().for_each(|it| it.seen = form.get("seen").into()),
        _ => draft.discard(&spot),
    }
    Ok(PAGE.into())
}

pub async fn submit(visit: &Visit) -> Result<String> {
    visit.require::<NodeConfig>()?;
    let draft = visit.session.draft.lock().clone();
    ensure!(draft.stamp() == visit.form.get("stamp"), "the pending changes are not those that you saw; look again");
    let outcome = Editor::new(&visit.desk.hub, &|fleet, _| draft.edit(fleet)).commit(false).await?;
    // Another tab may have saved more meanwhile.
    let mut kept = visit.session.draft.lock();
    for (spot, sent) in &draft.changes {
        if kept.changes.get(spot).is_some_and(|it| it.to == sent.to) {
            kept.discard(spot);
        }
    }
    note!("Submitted {}. {}", ui::count(draft.changes.len(), "change"), outcome.impact.sentence());
    Ok(config::address(draft.changes.keys().next().map_or("", |spot| &spot.node), ""))
}
