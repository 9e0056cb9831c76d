//! The Git sources.

use anyhow::{Result, ensure};
use maud::{Markup, html};
use waveguide_api::resources::GitSource;
use waveguide_api::{Key, Object, clip};
use waveguide_client::{note, rest, steer};

use crate::ui::{self, Pager, Tone};
use crate::visit::{Page, Visit};

const SOURCES_ON_A_PAGE: usize = 8;

/// A URL may have a password in it.
fn without_user(repository: &str) -> String {
    let parts = repository.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
    ui::short(&parts.map_or(repository.into(), |(scheme, rest)| format!("{scheme}://{rest}")), 300)
}

fn card(visit: &Visit, source: &GitSource) -> Markup {
    let (spec, status, synced) = (&source.spec, &source.status, source.synced());
    let state = match synced {
        _ if spec.suspend => ui::badge("Suspended"),
        Some(it) if it.is_true() => ui::badge("Synced"),
        Some(it) if status.pending_prune.is_some() => Tone::Warn.badge(&it.reason),
        Some(it) if it.status == "False" => Tone::Bad.badge(&it.reason),
        _ => ui::badge(synced.map_or("Pending", |it| &it.reason)),
    };
    let may = visit.may::<GitSource>() && !spec.suspend;
    let button =
        |prune, class, label| visit.button("/sources", &[("name", source.name()), ("prune", prune)], class, label);
    html! {
        section.panel id={ "source-" (source.name()) } {
            .spread { h2.title { (source.name()) (state) } @if may { (button("", "", "Sync now")) } }
            @if let Some(it) = synced { p { (ui::prose(&it.message)) } }
            @for error in status.errors.iter().skip(1) { (ui::callout(Tone::Bad, ui::prose(error))) }
            @for warning in &status.warnings { (ui::callout(Tone::Warn, ui::prose(warning))) }
            @if let Some(pending) = &status.pending_prune {
                details id={ "prune-" (pending.id) } {
                    summary { "Review the removal of " (ui::count(pending.count, "object")) }
                    pre tabindex="0" { (ui::short(&pending.objects.join("\n"), 10_000)) }
                    @if may { (button(&pending.id, "primary danger", "Approve the removal")) }
                }
            }
            dl {
                dt { "Repository" } dd { (without_user(&spec.repository)) }
                dt { "Follows" } dd {
                    @if !spec.tag.is_empty() { "the tag " (ui::short(&spec.tag, 200)) }
                    @else if spec.branch.is_empty() { "the default branch" } @else { (ui::short(&spec.branch, 200)) }
                    @if !spec.path.is_empty() { ", at " (ui::short(&spec.path, 300)) }
                }
                dt { "In force" } dd { @if status.commit.is_empty() { "no commit yet" } @else {
                    code { (clip(source.in_force(), 12)) } " with " (ui::count(status.objects, "object"))
                } }
            }
            @if !status.history.is_empty() { .scroll { table {
                thead { tr { @for title in ["Commit", "Applied", "Written", "Removed"] { th { (title) } } } }
                tbody { @for it in &status.history { tr {
                    td { code { (clip(&it.commit, 12)) } } td { @if let Some(at) = it.at { (ui::time(at)) } }
                    td { (it.written) } td { (it.pruned) }
                } } }
            } } }
        }
    }
}

pub fn page(visit: &Visit) -> Page {
    let all = Vec::from_iter(visit.snapshot.sources.values());
    let pager = Pager::new(&visit.query, all.len(), SOURCES_ON_A_PAGE);
    Page::new(
        "Git sources",
        html! {
            (ui::heading("Git sources", html! {}))
            @if all.is_empty() {
                (ui::empty(
                    "The hub follows no repository",
                    "A GitSource names a repository and a folder, and the hub keeps its objects in step with \
                        that. Declare one with `waveguide apply -f FILE`.",
                ))
            }
            @for source in pager.of(&all) { (card(visit, source)) }
            (pager.links())
        },
    )
}

pub async fn sync(visit: &Visit) -> Result<String> {
    visit.require::<GitSource>()?;
    let (hub, key, prune) = (&visit.desk.hub, Key::global(visit.form.get("name")), visit.form.stated("prune"));
    ensure!(visit.snapshot.sources.contains_key(&key), "there is no such GitSource");
    loop {
        let source: GitSource = hub.need(&key).await?;
        let pending = source.status.pending_prune.as_ref().map(|it| it.id.as_str());
        ensure!(prune.is_none() || prune == pending, "what waits for removal is not what you saw; look again");
        if rest::unless(409, steer::ask_sync(hub, &source, prune).await)?.is_some() {
            note!("The hub is asked to sync {key}.");
            return Ok("/sources".into());
        }
    }
}

#[test]
fn a_repository_is_shown_without_its_password() {
    let shown = ["https://kim:a@b/c@host/fleet", "git@host:fleet", "/srv/fleet"].map(without_user);
    assert_eq!(shown, ["https://host/fleet", "git@host:fleet", "/srv/fleet"]);
}
