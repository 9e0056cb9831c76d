//! The network, drawn.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use maud::{Markup, html};
use waveguide_api::selector::Selector;
use waveguide_planner::terrain::Id;

use crate::course::{Class, Course, Subject};
use crate::job::{Done, Job};
use crate::map::{self, Fold, Graph, Group, Map, Point};
use crate::params::link;
use crate::snapshot::Row;
use crate::ui::{self, Tone};
use crate::visit::{Page, Visit};

/// With more, names show only on a closer look.
const FEW: usize = 80;
const MARGIN: f32 = 70.0;
const ZOOMS: [(&str, &str, &str); 3] = [("in", "+", "Zoom in"), ("out", "−", "Zoom out"), ("fit", "Fit", "Fit all")];

struct Scene<'a> {
    visit: &'a Visit,
    course: Option<&'a Course>,
    selected: Option<Id>,
    cut: BTreeSet<Id>,
}

/// By the rollout, if there is one. A target that is away shows as that in any case, unless it is being changed.
fn state<'a>(row: &'a Row, course: Option<&'a Course>) -> &'a str {
    match course.map(|it| it.parts.get(&row.name).map(|part| part.class)) {
        Some(Some(class @ (Class::Working | Class::Failed))) => class.word(),
        _ if row.availability != "Available" => row.availability,
        Some(class) => class.map_or("Outside", Class::word),
        None if Tone::of(&row.compliance) == Tone::Idle => row.availability,
        None => &row.compliance,
    }
}

impl Scene<'_> {
    fn states(&self, members: &[Id]) -> BTreeMap<(Tone, &str), usize> {
        let mut counts = BTreeMap::new();
        for word in members.iter().map(|id| state(&self.visit.snapshot.rows[*id], self.course)) {
            *counts.entry((Tone::of(word), word)).or_default() += 1;
        }
        counts
    }

    fn classes(&self, members: &[Id]) -> String {
        let has = |holds: &dyn Fn(&Id) -> bool, class| if members.iter().any(holds) { class } else { "" };
        let tone = self.states(members).into_keys().next().map_or(Tone::Idle, |(tone, _)| tone);
        let marks = [
            has(&|id| self.selected == Some(*id), " chosen"),
            has(&|id| self.cut.contains(id), " cut"),
            has(&|id| self.visit.snapshot.survey.terrain.is_gateway(*id), " gate"),
        ];
        tone.class().to_owned() + &marks.concat()
    }

    /// There may be 1,500, so the script adds the rest of the query to its link.
    fn target(&self, id: Id, at: Point) -> Markup {
        let (row, classes) = (&self.visit.snapshot.rows[id], self.classes(&[id]));
        let word = state(row, self.course);
        html! {
            a class=(classes) href={ "?select=" (row.name) }
                transform={ "translate(" (at.x as i32) " " (at.y as i32) ")" } {
                title { (row.name) ": " (word) @if self.cut.contains(&id) { ", would be cut off" } }
                @if classes.contains(' ') { circle.ring r="17" {} }
                use href={ "#dot-" (Tone::of(word).class()) } {}
                text { (ui::short(row.title(), 24)) }
            }
        }
    }

    fn group(&self, group: &Group, fold: &Fold, largest: usize, at: Point) -> Markup {
        let (query, states, size) = (&self.visit.query, self.states(&group.members), group.members.len());
        let narrowed = |term: String| Vec::from_iter(query.stated("labels").into_iter().chain([&*term])).join(",");
        let (name, href) = match (fold, &group.value) {
            (Fold::Label(key), Some(value)) => (value.clone(), ("labels", narrowed(format!("{key}={value}")))),
            (Fold::Label(key), None) => (format!("no {key}"), ("labels", narrowed(format!("!{key}")))),
            (_, number) => (
                format!("near {}", self.visit.snapshot.rows[group.members[0]].name),
                ("branch", number.clone().unwrap_or_default()),
            ),
        };
        let (radius, mut end) = (12.0 + 8.0 * (size as f32 / largest as f32).sqrt(), 0);
        let words = Vec::from_iter(states.iter().map(|((_, word), count)| format!("{count} {word}"))).join(", ");
        let classes = self.classes(&group.members);
        html! {
            a class={ "group " (classes) } data-exact href=(query.with(&[(href.0, &href.1), ("fold", "")]))
                transform={ "translate(" (at.x as i32) " " (at.y as i32) ")" } {
                title { (name) ": " (words) }
                @if classes.contains(' ') { circle.ring r=(radius as u32 + 6) {} }
                circle.disc r=(radius as u32) {}
                @for ((tone, _), count) in &states {
                    circle class={ "share " (tone.class()) } r=(radius as u32) pathLength=(size)
                        stroke-dasharray={ "0 " ({ end += count; end - count }) " " (count) " " (size) } {}
                }
                @for ((tone, _), _) in states.iter().take(1) {
                    use href={ "#dot-" (tone.class()) } transform="scale(.7)" {}
                }
                text y=(radius as u32 - 8) { (ui::short(&name, 24)) " (" (size) ")" }
            }
        }
    }

    fn drawing(&self, map: &Map, points: &[Point]) -> Markup {
        let extent = |of: fn(&Point) -> f32, least: f32| {
            let (low, high) =
                points.iter().map(of).fold((f32::MAX, f32::MIN), |(low, high), it| (low.min(it), high.max(it)));
            let length = (high - low + 2.0 * MARGIN).max(least);
            (((low + high - length) / 2.0) as i32, length as i32)
        };
        let ((x, width), (y, height)) = (extent(|it| it.x, 600.0), extent(|it| it.y, 300.0));
        let is_cut = Vec::from_iter(map.groups.iter().map(|it| it.members.iter().any(|id| self.cut.contains(id))));
        let mut paths = [String::new(), String::new()];
        for &(a, b) in &map.graph.links {
            let [from, to] = [points[a], points[b]].map(|it| format!("{} {}", it.x as i32, it.y as i32));
            _ = write!(paths[usize::from(is_cut[a] || is_cut[b])], "M{from} {to}");
        }
        let largest = map.groups.iter().map(|it| it.members.len()).max().unwrap_or(1);
        // What is drawn larger goes on top.
        let mut vertices = Vec::from_iter(map.groups.iter().zip(points));
        vertices.sort_by_cached_key(|(group, _)| {
            let classes = self.classes(&group.members);
            ["chosen", "bad", "gate"].map(|class| classes.contains(class))
        });
        html! {
            svg #map .few[points.len() <= FEW] .picked[!self.cut.is_empty()]
                viewBox={ (x) " " (y) " " (width) " " (height) }
                tabindex="0" role="group"
                aria-label="The network. Arrow keys pan, plus and minus zoom, and 0 shows all." {
                defs { @for tone in ["good", "bad", "warn", "busy", "wait", "idle"] {
                    use id={ "dot-" (tone) } href={ "#" (tone) } x="-11" y="-11" width="22" height="22" {}
                } }
                g #world {
                    path.links d=(paths[0]) {} path.links.cut d=(paths[1]) {}
                    @for (group, at) in vertices {
                        @if map.fold == Fold::None { (self.target(group.members[0], *at)) }
                        @else { (self.group(group, &map.fold, largest, *at)) }
                    }
                }
            }
        }
    }

    fn selection(&self) -> Markup {
        let (snapshot, query) = (&self.visit.snapshot, &self.visit.query);
        let Some(row) = self.selected.map(|id| &snapshot.rows[id]) else {
            return ui::panel(
                "Selection",
                html! {
                    @if let Some(name) = query.stated("select") {
                        p { "There is no target " (ui::short(name, 80)) "." }
                    }
                    p.muted { "Select a target to see what it would cut off." }
                },
            );
        };
        let (part, is_up) = (self.course.and_then(|it| it.parts.get(&row.name)), row.availability == "Available");
        ui::panel(
            "Selection",
            html! {
                h3 { (ui::target(&row.name)) }
                p { (ui::badge(row.availability)) " " (ui::badge(&row.compliance)) }
                @if let Some(part) = part {
                    p { (ui::standing(part)) " " (ui::prose(&part.member.message)) }
                }
                p #cut {
                    @if is_up {
                        "Taking it down would cut off "
                    } @else {
                        "If all were up, taking it down would cut off "
                    }
                    @if self.cut.is_empty() { strong { "nobody" } "." } @else {
                        strong { (ui::count(self.cut.len(), "target")) } ": "
                        (ui::targets(self.cut.iter().map(|id| &snapshot.rows[*id].name), 30)) "."
                    }
                }
                a.button.small data-swap href=(query.with(&[("select", "")])) { "Clear" }
            },
        )
    }
}

pub async fn page(visit: &Visit) -> Page {
    let (snapshot, query, terrain) = (&*visit.snapshot, &visit.query, &visit.snapshot.survey.terrain);
    let linked = Vec::from_iter((0..snapshot.rows.len()).filter(|id| terrain.targets[*id].vertex.is_some()));
    if linked.is_empty() {
        let advice = "A Topology lists the gateways and the links, so that no rollout cuts a target off unawares. \
            `waveguide topology import` makes one from a Terragraph or NetJSON file.";
        return Page::new(
            "Topology",
            html! { (ui::heading("Topology", html! {})) (ui::empty("No network is declared", advice)) },
        );
    }
    let selector = Selector::parse(query.get("labels"));
    let is_in = |id: &Id| selector.as_ref().is_ok_and(|it| it.matches(snapshot.rows[*id].labels()));
    let mut members = Vec::from_iter(linked.iter().copied().filter(is_in));
    if let Some(number) = query.stated("branch") {
        let branch = map::branches(snapshot, &members).into_iter().find(|it| it.value.as_deref() == Some(number));
        members = branch.map(|it| it.members).unwrap_or_default();
    }
    let labels = map::folding_labels(snapshot, &members);
    let map = Map::of(snapshot, &members, &labels, query.get("fold"));
    let mut hasher = DefaultHasher::new();
    map.graph.hash(&mut hasher);
    let layout = visit.desk.layouts.get_or_put(&hasher.finish().to_string(), || {
        let graph = Graph { roots: map.graph.roots.clone(), links: map.graph.links.clone() };
        Job::start(&visit.desk, async move |_| Ok(graph.layout()))
    });

    let course = match query.stated("by") {
        Some(address) => Subject::find(&snapshot.view, address).map(|subject| snapshot.course(subject)),
        None => snapshot.courses.iter().find(|it| it.subject.times().0.is_some()).cloned(),
    };
    let selected = query.stated("select").and_then(|name| terrain.id(name).or_else(|| terrain.called(name)));
    let cut = selected.map(|id| snapshot.cut_off_by(id)).unwrap_or_default().into_iter().collect();
    let scene = Scene { visit, course: course.as_deref(), selected, cut };
    let mut colourings = vec![
        (String::new(), "The newest open rollout".to_owned()),
        ("health".into(), "Reachability and compliance".into()),
    ];
    let others = snapshot
        .courses
        .iter()
        .take(20)
        .filter(|it| course.as_ref().is_none_or(|own| own.subject.id() != it.subject.id()));
    colourings
        .extend(course.iter().chain(others).map(|it| (it.subject.address(), format!("Rollout {}", it.subject.key()))));
    let folds = labels.iter().take(20).map(|key| (key.as_str(), format!("By {key}")));
    let size = format!("{} of {} shown", ui::number(members.len()), ui::count(snapshot.rows.len(), "target"));
    Page::new(
        "Topology",
        html! {
            (ui::heading("Topology", html! {
                span.muted { (size) }
                @if members.len() < linked.len() {
                    a.button href=(query.with(&[("labels", ""), ("branch", ""), ("fold", "")])) {
                        "Show the whole network"
                    }
                }
            }))
            @if let Err(why) = &selector { (ui::notice(&format!("error: Labels: {why}"))) }
            form.filters {
                (ui::hidden(&[("branch", query.get("branch"))]))
                (ui::field("Select a target", "select", query.get("select"), "its name"))
                (ui::field("Labels", "labels", query.get("labels"), "region=north"))
                (ui::choice("State by", "by", query.get("by"), colourings))
                (ui::choice("Fold", "fold", query.get("fold"), [("", "When large".into())].into_iter().chain(folds)))
                button { "Show" }
            }
            .columns {
                section.panel.canvas #network aria-label="The network" {
                    @match layout.peek().await {
                        _ if members.is_empty() => {
                            (ui::empty("No target matches", "Only targets that a Topology names are drawn."))
                        },
                        Some(Done { result: Ok(points), .. }) => {
                            (scene.drawing(&map, points))
                            .zoom { @for (way, sign, label) in ZOOMS {
                                button type="button" data-zoom=(way) aria-label=(label) title=(label) { (sign) }
                            } }
                        },
                        Some(Done { result: Err(why), .. }) => (ui::empty("The network cannot be drawn", why)),
                        None => (ui::working("Laying out the network")),
                    }
                }
                div {
                    (scene.selection())
                    (ui::panel("States", html! {
                        p.muted { @match &course {
                            Some(it) => { "In " a href=(it.subject.href()) { (it.subject.key()) } },
                            None => "By reachability and compliance",
                        } }
                        ul.legend {
                            @for ((tone, word), count) in scene.states(&members) {
                                li { span { (tone.icon()) span.word { (word) } b { (ui::number(count)) } } }
                            }
                            li { span { span.key.gate {} span.word { "Gateway" } } }
                            @if selected.is_some() { li { span { span.key.cut {} span.word { "Would be cut off" } } } }
                        }
                        @if map.fold != Fold::None {
                            p.muted {
                                "Each circle is a group, with the sign of its most urgent state. Select one to open it."
                            }
                        }
                        @if map.hidden_links > 0 {
                            p.muted { (ui::count(map.hidden_links, "link")) " are not drawn. Narrow the labels." }
                        }
                        @if linked.len() < snapshot.rows.len() {
                            p.muted {
                                "Not drawn, as no Topology names them: "
                                a href=(link("/", &[])) { (ui::count(snapshot.rows.len() - linked.len(), "target")) }
                                "."
                            }
                        }
                    }))
                }
            }
        },
    )
}
