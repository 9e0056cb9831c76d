//! The network's config and each node's: every value with its layer, and the form that changes one.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use maud::{Markup, html};
use serde_json::Value;
use waveguide_api::resources::{Layer, NodeConfig};
use waveguide_client::layers::impact::shown;
use waveguide_client::layers::pick::typed;
use waveguide_nodeconfig::key::{self, Path};
use waveguide_nodeconfig::metadata::Type;
use waveguide_nodeconfig::{Layers, Origin, Stack, Subject, tree};

use crate::draft::{self, Draft, Pending, Spot};
use crate::params::link;
use crate::snapshot::Snapshot;
use crate::ui::{self, Pager, Tone};
use crate::visit::{Page, Visit};

const ROWS: usize = 100;
const MAX_LISTED_NODES: usize = 100;
const MAX_KEY_BYTES: usize = 1000;
const MAX_KEY_PARTS: usize = 32;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// For the network, a node without labels that runs `version`, or else what most nodes run.
fn subject(snapshot: &Snapshot, node: &str, version: &str) -> (Subject, Vec<String>) {
    let world = snapshot.view.world();
    if let Some(own) = snapshot.row(node).and_then(|row| row.node()) {
        return (Subject::of(own, world.node(node)), Vec::new());
    }
    let mut versions = BTreeMap::new();
    for (row, node) in
        snapshot.rows.iter().filter_map(|row| Some((row, row.node()?))).filter(|it| !it.0.version.is_empty())
    {
        versions.entry(row.version.as_str()).or_insert((0, node, &row.name)).0 += 1;
    }
    let usual = versions.get(version).or_else(|| versions.values().max_by_key(|it| it.0));
    let usual = usual.map(|(_, node, name)| Subject::of(node, world.node(name))).unwrap_or_default();
    let subject = Subject { name: String::new(), labels: BTreeMap::new(), ..usual };
    (subject, versions.into_keys().take(50).map(String::from).collect())
}

/// Of a layer's page, with the row of `key` open unless that is empty.
pub fn address(node: &str, key: &str) -> String {
    link(if node.is_empty() { "/config" } else { "/config/node" }, &[("node", node), ("q", key), ("edit", key)])
}

fn anchor(path: &Path) -> String {
    format!("key-{}", &waveguide_api::digest(key::format(path))[..10])
}

struct Sheet<'a> {
    visit: &'a Visit,
    layers: &'a Layers,
    stack: Stack<'a>,
    draft: Draft,
    node: &'a str,
}

impl Sheet<'_> {
    fn spot(&self, path: &Path) -> Spot {
        Spot { node: self.node.into(), path: path.clone() }
    }

    fn value(&self, path: &Path, value: &Value, most: usize) -> Markup {
        html! { code { (ui::short(&shown(&self.stack.secrets().mask(path, value)), most)) } }
    }

    fn fields(&self, more: &[(&str, &str)]) -> Markup {
        let back = self.visit.query.with(&[("edit", ""), ("add", "")]);
        self.visit.fields(
            &[&[("node", self.node), ("version", self.visit.query.get("version")), ("back", &back)], more].concat(),
        )
    }

    /// A refresh leaves it alone, so that it keeps both what is typed and what was seen.
    fn editor(&self, path: &Path, origin: Option<&Origin>) -> Markup {
        let (spot, entry) = (self.spot(path), self.stack.description.root.at(path));
        let (own, pending) = (spot.value(self.layers), self.draft.changes.get(&spot));
        let value = pending.and_then(|it| it.to.as_ref()).or(origin.map(|it| &it.value));
        let is_secret = value.is_some_and(|it| self.stack.secrets().mask(path, it) != *it);
        // Text goes without its quotes where it would be read back as the same.
        let plain =
            value.and_then(|it| it.as_str().filter(|text| typed(entry, text) == *it && !text.contains(['\n', '\r'])));
        let text = plain.map(String::from).or(value.map(Value::to_string)).filter(|_| !is_secret).unwrap_or_default();
        let refused = Some(&self.visit.refused).filter(|it| it.exact("key") == key::format(path) && !is_secret);
        let text = refused.map_or(text, |it| it.exact("value").into());
        let seen = refused.and_then(|it| it.stated("seen")).map_or_else(|| self.draft.mark(own), String::from);
        let actions = self.stack.description.table.actions(std::slice::from_ref(path), false);
        let rule = entry.and_then(|it| {
            Some(it.rule.in_words()).filter(|it| !it.is_empty()).or(it.kind.map(|it| it.in_words().into()))
        });
        let in_force = origin.into_iter().map(|it| (it.set_by, &it.value));
        let overridden = origin.into_iter().flat_map(|it| it.overridden.clone());
        html! {
            tr.open id={ "editor-" (anchor(path)) } data-keep { td colspan="4" { .editor {
                div {
                    @if let Some(entry) = entry { p { (ui::short(&entry.description, 3000)) } }
                    p.muted {
                        @if let Some(rule) = rule { "It must be " (ui::short(&rule, 1000)) ". " }
                        @if *path == tree::MANAGED {
                            "Turning it on sends all of the config; the review shows what that restarts."
                        } @else {
                            "A change takes " @if actions.is_empty() { "no action" } @else { (actions.join(", ")) } "."
                        }
                    }
                    dl { @for (sheet, value) in in_force.chain(overridden) {
                        dt { (sheet.title()) } dd { (self.value(path, value, 2000)) }
                    } }
                }
                @if entry.is_some_and(|it| it.read_only) && own.is_none() { p.muted { "This key is read-only." } }
                @else if self.visit.may::<NodeConfig>() {
                    form.stack #edit method="post" action="/config/save" {
                        (self.fields(&[("key", &key::format(path)), ("seen", &seen)]))
                        @if entry.is_some_and(|it| it.kind == Some(Type::Boolean)) && !is_secret {
                            (ui::choice("New value", "value", &text, [("true", "true"), ("false", "false")]))
                        } @else { label {
                            "New value"
                            input name="value" type=(if is_secret { "password" } else { "text" }) value=(text)
                                required[is_secret]
                                autofocus autocomplete="off" spellcheck="false";
                        } }
                        button.primary name="action" value="save" { "Save" }
                        @if own.is_some() { button name="action" value="remove" formnovalidate { "Remove override" } }
                        @if pending.is_some() {
                            button name="action" value="discard" formnovalidate { "Discard my change" }
                        }
                    }
                }
            } } }
        }
    }

    fn line(&self, path: &Path, origin: Option<&Origin>) -> Markup {
        let (name, spot, query) = (key::format(path), self.spot(path), &self.visit.query);
        let (is_open, entry) = (query.exact("edit") == name, self.stack.description.root.at(path));
        let href =
            format!("{}#{}", query.with(&[("edit", if is_open { "" } else { &name }), ("add", "")]), anchor(path));
        html! {
            tr.pick.open[is_open] id=(anchor(path)) {
                td.key { a href=(href) aria-expanded=(is_open) { (ui::key(&name)) } }
                td.wide.muted { (ui::short(entry.map_or("", |it| &it.description), 140)) }
                td {
                    @if let Some(it) = origin {
                        span.chip.own[it.set_by.layer >= Layer::Network] { (ui::short(&it.set_by.title(), 60)) }
                    }
                }
                td.value {
                    @if let Some(it) = origin { (self.value(path, &it.value, 120)) }
                    @if let Some(pending) = self.draft.changes.get(&spot) { div {
                        @if self.draft.conflicts(self.layers, &spot) {
                            (Tone::Bad.badge("Conflict"))
                        } @else {
                            (Tone::Warn.badge("Pending"))
                        }
                        " "
                        @match &pending.to { Some(value) => (self.value(path, value, 120)), None => "override removed" }
                    } }
                }
            }
            @if is_open { (self.editor(path, origin)) }
        }
    }

    fn table(&self) -> Markup {
        let (query, finds, origins) = (&self.visit.query, self.visit.query.finder(), self.stack.explain(&[]));
        let mut rows = BTreeMap::from_iter(origins.iter().map(|it| (&it.path, Some(it))));
        self.draft
            .changes
            .keys()
            .filter(|it| it.node == self.node)
            .for_each(|it| _ = rows.entry(&it.path).or_default());
        let is_own = |path: &Path| {
            self.spot(path).value(self.layers).is_some() || self.draft.changes.contains_key(&self.spot(path))
        };
        let about = |path: &Path| self.stack.description.root.at(path).map_or("", |it| &it.description);
        rows.retain(|path, _| {
            finds(&[&key::format(path), about(path)]) && (query.stated("own").is_none() || is_own(path))
        });
        let (rows, began) = (Vec::from_iter(rows), format!("{:?}", draft::generation(self.layers, self.node)));
        let pager = Pager::new(query, rows.len(), ROWS);
        let (key, value) = (self.visit.refused.get("key"), self.visit.refused.exact("value"));
        let value = if self.stack.secrets().covers(&key::parse(key)) { "" } else { value };
        html! {
            @if self.visit.may::<NodeConfig>() {
                a.button.primary.plus #plus href=(query.with(&[("add", "1"), ("edit", "")])) aria-label="Add a field"
                    title="Add a field" { "+" }
            }
            @if query.stated("add").is_some() && self.visit.may::<NodeConfig>() {
                form.panel.stack #add method="post" action="/config/save" data-keep {
                    (self.fields(&[("generation", &began)]))
                    h2 { "Add a field" }
                    .grid {
                        label {
                            "Key"
                            input name="key" value=(key) required autofocus placeholder="popParams.POP_IFACE"
                                autocomplete="off" spellcheck="false";
                        }
                        (ui::field("Value", "value", value, "text, a number, true, or JSON"))
                    }
                    .actions { button.primary { "Save" } a.button href=(query.with(&[("add", "")])) { "Cancel" } }
                }
            }
            @if let Some(why) = self.stack.unknown.as_ref().filter(|_| !self.node.is_empty()) {
                (ui::notice(&format!("warning: Its hardware is unknown: {why}")))
            }
            @if self.layers.all().is_empty() && rows.is_empty() {
                (ui::empty(
                    "There is no config yet",
                    "`waveguide config import` takes a Terragraph controller's files as they are. The + button \
                        adds a single field.",
                ))
            } @else if rows.is_empty() {
                (ui::empty("No value matches", "Search looks in keys and their descriptions."))
            } @else {
                section.panel #values aria-label="Values" {
                    .scroll { table {
                        thead { tr { th { "Field" } th.wide { "Description" } th { "Layer" } th { "Value" } } }
                        tbody { @for (path, origin) in pager.of(&rows) { (self.line(path, *origin)) } }
                    } }
                    (pager.links())
                }
            }
        }
    }
}

fn node_list(visit: &Visit, layers: &Layers, chosen: &str) -> Markup {
    let wanted = visit.query.get("find").to_lowercase();
    let nodes = visit.snapshot.rows.iter().filter(|row| row.node().is_some());
    let mut nodes =
        Vec::from_iter(nodes.filter(|row| row.name.contains(&wanted) || row.title().to_lowercase().contains(&wanted)));
    ui::Sorting::new(&visit.query).sort(&mut nodes, |row| row.title().into());
    html! {
        ul.picks aria-label="Nodes" { @for row in nodes.iter().take(MAX_LISTED_NODES) { li {
            a href=(visit.query.with(&[("node", &row.name), ("edit", ""), ("page", "")]))
                aria-current=[(row.name == chosen).then_some("true")] {
                (ui::short(row.title(), 63))
                @if draft::stored(layers, &row.name).is_some() { " " span.chip.own { "overrides" } }
            }
        } } }
        @if nodes.len() > MAX_LISTED_NODES { p.muted { "And " (ui::number(nodes.len() - MAX_LISTED_NODES)) " more." } }
    }
}

pub async fn page(visit: &Visit, is_for_node: bool) -> Result<Page> {
    let (query, layers, draft) = (&visit.query, visit.desk.layers().await?, visit.session.draft.lock().clone());
    let row = visit.snapshot.row(query.get("node")).filter(|row| is_for_node && row.node().is_some());
    let (node, pending) = (row.map_or("", |row| &row.name), draft.changes.len());
    let (subject, versions) = subject(&visit.snapshot, node, query.get("version"));
    let sheet = Sheet { visit, stack: layers.stack(&subject), layers: &layers, draft, node };
    Ok(Page::new(
        "Node Config",
        html! {
            (ui::heading("Node Config", html! { @if visit.may::<NodeConfig>() {
                span.muted #pending { (ui::count(pending, "pending change")) }
                a.button.primary[pending > 0] href="/config/review" { "Submit" }
            } }))
            nav.tabs aria-label="Layer" {
                a href="/config" aria-current=[(!is_for_node).then_some("page")] { "Network" }
                a href="/config/node" aria-current=[is_for_node.then_some("page")] { "Node" }
            }
            .columns.left {
                section.panel #options aria-label="Options" {
                    form.stack role="search" {
                        (ui::hidden(&[("node", node)]))
                        (ui::search("Search fields", query.get("q")))
                        (ui::tick("Only this layer's overrides", "own", query.stated("own").is_some()))
                        @if versions.len() > 1 {
                            (ui::choice(
                                "Base as for version", "version", &subject.version, versions.iter().map(|it| (it, it))
                            ))
                        }
                        @if is_for_node { (ui::field("Find a node", "find", query.get("find"), "")) }
                        button { "Filter" }
                    }
                    @if is_for_node { (node_list(visit, &layers, node)) }
                }
                div { @match row {
                    None if is_for_node && visit.snapshot.view.estate.nodes.is_empty() => {
                        (ui::empty(
                            "There is no node", "`waveguide topology import` declares a network's nodes from its file."
                        ))
                    },
                    None if is_for_node => {
                        (ui::empty("Choose a node", "A node's own overrides win over the network's."))
                    },
                    None => (sheet.table()),
                    Some(row) => {
                        h2.title { (ui::target(&row.name)) (ui::badge(row.availability)) (ui::badge(&row.compliance)) }
                        (sheet.table())
                    },
                } }
            }
        },
    ))
}

/// Only into the draft.
pub async fn save(visit: &Visit) -> Result<String> {
    visit.require::<NodeConfig>()?;
    let (form, layers, node) = (&visit.form, visit.desk.layers().await?, visit.form.get("node"));
    ensure!(node.is_empty() || visit.snapshot.row(node).is_some_and(|it| it.node().is_some()), "there is no such node");
    let name = if form.stated("seen").is_some() { form.exact("key") } else { form.get("key") };
    let spot = Spot { node: node.into(), path: key::parse(name) };
    ensure!(spot.path.iter().all(|part| !part.is_empty()), "Key: write its parts with one dot between each two");
    ensure!(
        name.len() <= MAX_KEY_BYTES && spot.path.len() <= MAX_KEY_PARTS,
        "Key: it may have {MAX_KEY_BYTES} bytes and {MAX_KEY_PARTS} parts"
    );
    ensure!(form.exact("value").len() <= MAX_VALUE_BYTES, "Value: it may have 64 KiB; `waveguide apply` takes more");
    let stack = layers.stack(&subject(&visit.snapshot, node, form.get("version")).0);
    let to =
        (form.get("action") != "remove").then(|| typed(stack.description.root.at(&spot.path), form.exact("value")));
    to.iter().filter(|_| form.get("action") != "discard").try_for_each(|value| spot.check(&layers, value))?;
    let (mut draft, next) = (visit.session.draft.lock(), if node.is_empty() { "/config" } else { "/config/node" });
    // Who adds a field has seen the layer as a whole, and not that key.
    let is_current = form.get("generation") == format!("{:?}", draft::generation(&layers, node));
    let seen = form.stated("seen").map_or_else(|| draft.mark(spot.value(&layers).filter(|_| is_current)), String::from);
    let back =
        crate::params::Params::parse(form.get("back").trim_start_matches('?').as_bytes()).with(&[("node", node)]);
    let next = format!("{next}{back}#{}", anchor(&spot.path));
    match form.get("action") {
        "discard" => draft.discard(&spot),
        _ => draft.put(&layers, spot, Pending { seen, to })?,
    }
    Ok(next)
}
