//! Requests to prepare and to commit: their review, their place in the queue, and aborting them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use maud::{Markup, html};
use waveguide_api::resources::steer::Command;
use waveguide_api::resources::*;
use waveguide_api::{Key, MAX_LISTED_CLUSTERS, Object, Time};
use waveguide_client::plan::foresee;
use waveguide_client::{note, requests, rest, steer};

use super::plan::{self, Plan};
use super::{rollouts, upgrade};
use crate::job::Job;
use crate::ui::{self, Tone};
use crate::visit::{Page, Visit};

const MAX_LISTED: usize = 500;

pub struct Request {
    nodes: Vec<String>,
    /// Chosen, and unable to take part.
    left_out: Vec<String>,
    commit: Option<(Vec<RolloutStep>, Job<Plan>)>,
}

pub async fn propose(visit: &Visit) -> Result<String> {
    visit.require::<Rollout>()?;
    let (snapshot, form) = (&*visit.snapshot, &visit.form);
    let chosen = match form.stated("all") {
        Some(_) => {
            upgrade::matching(snapshot, form).map_err(|why| anyhow!(why))?.into_iter().map(|it| &*it.name).collect()
        }
        None => BTreeSet::from_iter(form.all("node")),
    };
    ensure!(!chosen.is_empty(), "select some nodes in the table first");
    ensure!(chosen.len() <= MAX_LISTED_CLUSTERS, "a request takes {MAX_LISTED_CLUSTERS} nodes at most; filter them");
    let chosen = chosen.into_iter().map(String::from).collect();
    shelve(visit, request(visit, chosen, form.get("action") == "commit").await?)
}

/// Gives its page.
fn shelve(visit: &Visit, request: Request) -> Result<String> {
    Ok(format!("/upgrade/requests/{}", visit.session.requests.add(request)?))
}

async fn request(visit: &Visit, chosen: Vec<String>, commits: bool) -> Result<Request> {
    let (snapshot, hub, world) = (&*visit.snapshot, &visit.desk.hub, visit.snapshot.view.world());
    let is_member = |name: &String| snapshot.row(name).and_then(|it| it.node()).is_some_and(ManagedNode::is_approved);
    let (mut nodes, mut left_out): (Vec<_>, Vec<_>) = chosen.into_iter().partition(is_member);
    let mut commit = None;
    if commits {
        let earlier = requests::all(hub).await?;
        let is_coming = |it: &&Rollout| !it.phase().has_ended() && requests::kind(it) == "prepare";
        let preparing = BTreeSet::from_iter(earlier.iter().filter(is_coming).flat_map(|it| &it.spec.targets));
        let images = Vec::from_iter(snapshot.view.estate.images.values().map(|it| Image::clone(it)));
        let is_flashed =
            |node: &NodeReport| images.iter().filter_map(|it| it.usable().ok()).any(|it| node.has_flashed(it));
        left_out.extend(
            nodes.extract_if(.., |name| !preparing.contains(name) && !world.node(name).is_some_and(is_flashed)),
        );
        ensure!(!nodes.is_empty(), "none of these nodes is FLASHED with an image of the library; prepare them first");
        let reports = Vec::from_iter(nodes.iter().filter_map(|name| world.node(name)));
        let steps = requests::steps(&reports, &requests::coming(&earlier), &images, None);
        let spec = RolloutSpec { steps: steps.clone(), ..requests::commit() };
        let mut draft = requests::queued(&hub.namespace(&None), &earlier, &nodes, vec![spec]).remove(0);
        let plan = Job::start(&visit.desk, async move |desk| {
            let (after, start) = (std::mem::take(&mut draft.spec.after), Time::now());
            // Earlier requests may flash any node yet.
            draft.spec.images.only.take_if(|_| !after.is_empty());
            Ok(Plan {
                forecast: foresee(&desk.cached, draft, &after, start).await?,
                start,
                updates: Default::default(),
            })
        });
        commit = Some((steps, plan));
    }
    ensure!(!nodes.is_empty(), "each of these nodes is gone or awaits approval; `waveguide node approve` lets one in");
    Ok(Request { nodes, left_out, commit })
}

fn option(image: &Image, file: &ImageFile) -> String {
    let signed = if file.signature.is_empty() { ", unsigned" } else { "" };
    let boards = if file.boards.is_empty() { String::new() } else { format!(", for {}", file.boards.join(" or ")) };
    format!("{} ({}){signed}{boards}", ui::short(&file.version, 40), image.name())
}

/// The hub would skip the nodes of other boards, and call the request complete.
fn check_boards(visit: &Visit, name: &str, nodes: &[String]) -> Result<()> {
    let (view, world) = (&visit.snapshot.view, visit.snapshot.view.world());
    let file = view.estate.images.get(&Key::global(name)).and_then(|it| it.usable().ok());
    let file = file.context("that image is not ready, or has been deleted")?;
    let others = Vec::from_iter(nodes.iter().filter(|it| world.node(it).is_some_and(|it| !file.may_suit(&it.board))));
    let boards = file.boards.join(" or ");
    ensure!(others.len() < nodes.len(), "{name} is for the board {boards}, which none of these nodes has");
    if !others.is_empty() {
        note!("warning: {name} is for the board {boards}, so it skips {}.", waveguide_planner::some(others));
    }
    Ok(())
}

fn list(visit: &Visit, title: &str, names: &[String], is_mixed: bool) -> Markup {
    let world = visit.snapshot.view.world();
    ui::panel(
        title,
        html! {
            p.muted { (ui::count(names.len(), "node")) }
            ul.chips { @for name in names.iter().take(MAX_LISTED) {
                li.chip {
                    (ui::short(visit.snapshot.row(name).map_or(name, |row| row.title()), 80))
                    @if let Some(next) = world.node(name).and_then(|it| it.next.as_ref()).filter(|_| is_mixed) {
                        " → " (ui::short(&next.version, 50))
                    }
                }
            } }
            @if names.len() > MAX_LISTED { p.muted { "And " (ui::number(names.len() - MAX_LISTED)) " more." } }
        },
    )
}

pub async fn page(visit: &Visit, id: &str) -> Page {
    let Some(request) = visit.session.requests.get(id) else {
        return Page::missing("That request has been submitted or dropped.");
    };
    let (images, title) =
        (&visit.snapshot.view.estate.images, if request.commit.is_some() { "Commit" } else { "Prepare" });
    let mut ready = Vec::from_iter(images.values().filter_map(|it| Some((it, it.usable().ok()?))));
    ready.sort_by_key(|(image, _)| std::cmp::Reverse(image.created()));
    let options = ready.iter().map(|(image, file)| (image.name(), option(image, file)));
    let open = upgrade::image_rollouts(&visit.snapshot).0;
    let is_earlier = |it: &&crate::course::Subject| it.rollout().is_some_and(|it| !requests::id(it).is_empty());
    let submit = html! { .actions { button.primary { "Submit" } a.button href="/upgrade" { "Cancel" } } };
    Page::new(
        title,
        html! {
            (ui::subheading(("/upgrade", "Upgrade"), title, html! {}, html! {}))
            @if !request.left_out.is_empty() { (ui::callout(Tone::Warn, html! {
                @if request.commit.is_some() {
                    "Left out, as they are not FLASHED: "
                } @else {
                    "Left out, as they are gone or await approval: "
                }
                (ui::targets(request.left_out.iter(), 20))
            })) }
            @for earlier in open.iter().filter(is_earlier).take(5) { (ui::callout(Tone::Wait, html! {
                "It starts once " a href=(earlier.href()) { (earlier.key().name) } " has ended. "
                (rollouts::state(&earlier.summary()))
            })) }
            @if let Some((steps, job)) = &request.commit {
                @let coming = ready.iter().filter(|it| steps.iter().any(|step| step.image == it.0.name()));
                @let versions = coming.map(|it| ui::short(&it.1.version, 200));
                (list(visit, "Nodes to commit for upgrade", &request.nodes, steps.len() > 1))
                (plan::view(job).await)
                @if plan::ready(job).await.is_some() {
                    form.panel.stack #options method="post" {
                        (visit.fields(&[]))
                        p {
                            "They reboot into "
                            strong { (Vec::from_iter(versions).join(" or ")) }
                            ", in the order above. A node that is not healthy goes back by itself."
                        }
                        (ui::tick("Carry on after a node fails, unless it is a gateway", "skipFailure", false))
                        (submit)
                    }
                }
            } @else {
                (list(visit, "Nodes to prepare for upgrade", &request.nodes, false))
                @if ready.is_empty() {
                    (ui::empty("There is no image", "Add one to the library first."))
                    .actions { a.button.primary href="/upgrade/images" { "Manage Upgrade Images" } }
                } @else {
                    form.panel.stack #options method="post" data-keep {
                        (visit.fields(&[]))
                        p { "Each node downloads the image and writes its spare slot. None goes down." }
                        .grid {
                            (ui::choice(
                                "Image", "image", "", [("", "Choose an image".into())].into_iter().chain(options)
                            ))
                            (ui::choice(
                                "Transport", "transport", "", [("", "HTTPS"), ("torrent", "BitTorrent, and else HTTPS")]
                            ))
                        }
                        (ui::tick("Allow an image that is older than what a node runs", "downgrade", false))
                        (submit)
                    }
                }
            }
        },
    )
}

pub async fn submit(visit: &Visit, id: &str) -> Result<String> {
    visit.require::<Rollout>()?;
    let (hub, form, shelf) = (&visit.desk.hub, &visit.form, &visit.session.requests);
    let request = shelf.get(id).context("that request has been submitted or dropped")?;
    let spec = match &request.commit {
        Some((steps, job)) => {
            let plan = plan::ready(job).await.context("it has no plan, so nothing was submitted")?;
            let fresh = self::request(visit, request.nodes.clone(), true).await?;
            if plan.is_stale() || !fresh.left_out.is_empty() {
                note!("warning: That plan no longer holds, so nothing was submitted. Here is a new one.");
                return shelve(visit, fresh);
            }
            let max_failures = form.stated("skipFailure").and(requests::everyone());
            RolloutSpec { steps: steps.clone(), max_failures, ..requests::commit() }
        }
        None => {
            let image = form.stated("image").context("choose an image")?.to_owned();
            check_boards(visit, &image, &request.nodes)?;
            let step =
                RolloutStep { image, allow_downgrade: form.stated("downgrade").is_some(), ..RolloutStep::default() };
            let mut spec = requests::prepare(step);
            spec.images.transport = form.stated("transport").map_or(Transport::Https, |_| Transport::BitTorrent);
            spec
        }
    };
    let new = requests::queued(&hub.namespace(&None), &requests::all(hub).await?, &request.nodes, vec![spec]).remove(0);
    shelf.take(id).context("that request has been submitted")?;
    rest::create_with_namespace(&hub.client, &new).await.inspect_err(|_| shelf.put(id, request.clone()))?;
    note!("A {} of {} is queued as {}.", requests::kind(&new), ui::count(request.nodes.len(), "node"), new.name());
    Ok("/upgrade".into())
}

pub fn abort_page(visit: &Visit) -> Result<Page> {
    visit.require::<Rollout>()?;
    let open = upgrade::image_rollouts(&visit.snapshot).0;
    Ok(Page::new(
        "Abort",
        html! {
            (ui::subheading(("/upgrade", "Upgrade"), "Abort", html! {}, html! {}))
            @if open.is_empty() { (ui::empty("There is nothing to abort", "No request is running or queued.")) } @else {
                form.panel.stack #doomed method="post" {
                    (visit.fields(&[]))
                    p {
                        "No further node starts. A node that is still on trial goes back to its old image; the \
                            others stay as they are."
                    }
                    @for subject in open.iter().take(100) {
                        label.tick id={ "row-" (subject.id()) } {
                            input type="checkbox" name="uid" value=(subject.id())
                                checked[subject.rollout().is_some_and(|it| !requests::id(it).is_empty())];
                            b { (subject.key().name) } (rollouts::state(&subject.summary()))
                            span.muted { (ui::short(&subject.summary().details(), 200)) }
                        }
                    }
                    .actions { button.primary.danger { "Abort the selected" } a.button href="/upgrade" { "Cancel" } }
                }
            }
        },
    ))
}

pub async fn abort(visit: &Visit) -> Result<String> {
    visit.require::<Rollout>()?;
    let (hub, mut open) = (&visit.desk.hub, upgrade::image_rollouts(&visit.snapshot).0);
    open.retain(|it| visit.form.all("uid").any(|uid| uid == it.id()));
    ensure!(!open.is_empty(), "none of the selected requests is running or queued");
    // The last first, or each would start the next.
    for subject in open.iter().rev() {
        let rollout: Rollout = hub.need(&subject.key()).await?;
        if rollout.id() == subject.id() && !rollout.phase().has_ended() {
            steer::tell(hub, &rollout, Command::Abort).await?;
            note!("{} is aborted.", rollout.name());
        }
    }
    Ok("/upgrade".into())
}
