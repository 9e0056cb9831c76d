//! What is around every page: the toolbar, who is signed in, and whether the hub is there.

use maud::{DOCTYPE, Markup, html};
use waveguide_api::resources::Role;

use super::{Tone, callout, icon, notice, time, tone};
use crate::desk::Trouble;
use crate::visit::{Page, Visit};

/// The toolbar, by each part's first page.
const PARTS: [(&str, &str); 8] = [
    ("", "Fleet"),
    ("topology", "Topology"),
    ("rollouts", "Rollouts"),
    ("upgrade", "Upgrade"),
    ("config", "Node Config"),
    ("policies", "Policies"),
    ("sources", "Git sources"),
    ("audit", "Audit log"),
];

/// Strokes on a square of 24.
const ICONS: [(&str, &str); 10] = [
    ("", "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z"),
    ("topology", "M10 3h4v4h-4zM3 17h4v4H3zM17 17h4v4h-4zM11 7L6 17M13 7l5 10M7 19h10"),
    ("rollouts", "M3 6h9M7 12h10M12 18h9"),
    ("upgrade", "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4"),
    ("config", "M3 7h10M17 7h4M13 4h4v6h-4zM3 17h4M11 17h10M7 14h4v6H7z"),
    ("policies", "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM9 12l2 2 4-4"),
    ("sources", "M5 3h4v4H5zM5 17h4v4H5zM15 5h4v4h-4zM7 7v10M17 9c0 5-10 2-10 7"),
    ("audit", "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3"),
    ("theme", "M12 4a8 8 0 1 0 8 8 6 6 0 0 1-8-8z"),
    ("empty", "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5"),
];

fn document(title: &str, version: Option<u64>, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Waveguide" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
            }
            body data-version=[version] {
                svg.sprites aria-hidden="true" {
                    (tone::symbols())
                    @for (name, strokes) in ICONS {
                        symbol id={ "i-" (name) } viewBox="0 0 24 24" { path.line d=(strokes) {} }
                    }
                }
                (body)
            }
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/icon.svg" alt="" width="26" height="26"; "Waveguide" } }
}

/// For a browser that is not let in.
pub fn bare(title: &str, body: Markup) -> Markup {
    document(title, None, html! { main.bare { (brand()) section.panel { h1 { (title) } (body) } } })
}

fn alarms(visit: &Visit) -> Markup {
    let (hub, snapshot) = (&visit.desk.hub, &visit.snapshot);
    html! {
        @match visit.desk.trouble() {
            Some((since, Trouble::Lost(why))) => (callout(Tone::Bad, html! {
                strong { "The hub cannot be reached. " }
                "What you see is from before " (time(since)) ", and nothing can be changed. The console keeps trying."
                .muted { (hub.config.cluster_url) ": " (why) }
            })),
            Some((since, Trouble::Stopped)) => (callout(Tone::Bad, html! {
                strong { "The hub cannot be reached. " }
                "Its Kubernetes store answers, but since " (time(since)) " no hub does at "
                (hub.info.addresses.join(" or "))
                ". Without one, targets' states are old and no rollout moves."
            })),
            Some((_, Trouble::Refused(_))) => {},
            None => {
                @if let Some(fault) = &*snapshot.fault.lock() {
                    (notice(&format!("error: the fleet cannot be read, so this is as of {}: {fault}", snapshot.at)))
                }
                @for gap in snapshot.gaps.iter().take(3) { (notice(gap)) }
            },
        }
    }
}

/// Without a `version`, the page is not kept up to date.
pub fn frame(visit: &Visit, page: &Page, notices: &[String], version: Option<u64>) -> Markup {
    let first = visit.path.split('/').nth(1).filter(|it| *it != "targets").unwrap_or_default();
    let (rights, trouble, hub) = (&visit.rights, visit.desk.trouble(), &visit.desk.hub);
    let title = if trouble.is_some() { format!("Hub lost · {}", page.title) } else { page.title.clone() };
    let role = rights.role.map(|it| it.to_string()).or(rights.is_read_only().then(|| "read-only".into()));
    let counts = [("rollouts", visit.snapshot.courses.len()), ("config", visit.session.draft.lock().changes.len())];
    // What has worked is told in passing, as the page soon says otherwise. What has not stays.
    let (faults, done): (Vec<_>, Vec<_>) =
        notices.iter().take(60).partition(|it| it.starts_with("error: ") || it.starts_with("warning: "));
    let is_closed = |path: &str| rights.role == Some(Role::Viewer) && ["config", "audit"].contains(&path);
    let has_halted = visit.snapshot.courses.iter().any(|it| it.subject.summary().phase == "Halted");
    document(
        &title,
        version,
        html! {
            a.skip href="#main" { "Skip to the content" }
            aside.toolbar {
                (brand())
                nav aria-label="Sections" {
                    @for (path, label) in PARTS.into_iter().filter(|it| !is_closed(it.0)) {
                        a href={ "/" (path) } aria-current=[(path == first).then_some("page")] {
                            (icon(path)) span { (label) }
                            @for (_, count) in counts.iter().filter(|it| it.0 == path && it.1 > 0) {
                                @if path == "rollouts" && has_halted {
                                    span.count.alarm title="A rollout has halted" { (count) " !" }
                                } @else {
                                    span.count { (count) }
                                }
                            }
                        }
                    }
                }
                footer {
                    #pulse { (if trouble.is_some() { Tone::Bad.badge("Hub lost") } else { Tone::Good.badge("Live") }) }
                    .muted.where title=(hub.config.cluster_url) {
                        (hub.config.cluster_url.authority().map_or("", |it| it.as_str())) " · " (hub.info.store)
                    }
                    .who {
                        span { (super::short(&rights.name, 60)) " " @if let Some(role) = role { span.chip { (role) } } }
                        button.plain #theme type="button" aria-label="Switch between light and dark"
                            title="Light or dark" {
                            (icon("theme"))
                        }
                    }
                    @if visit.session.is_signed_in() { (visit.button("/sign-out", &[], "small", "Sign out")) }
                }
            }
            main #main tabindex="-1" {
                #alarms role="alert" {
                    #offline hidden data-keep {
                        (callout(Tone::Bad, html! {
                            strong { "The console cannot be reached. " }
                            "This page is no longer live. It keeps trying."
                        }))
                    }
                    (alarms(visit))
                    #notices data-keep hidden[faults.is_empty()] {
                        div { @for line in faults { (notice(line)) } }
                        a.button.small #dismiss href="" { "Dismiss" }
                    }
                }
                (page.body)
            }
            #done role="status" data-keep { @for line in done.iter().take(5) { (notice(line)) } }
        },
    )
}
