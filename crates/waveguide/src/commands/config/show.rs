//! `config render`, `explain` and `check`, with or without a hub.

use anyhow::Result;
use serde_json::{Value, json};
use waveguide_api::{Object, clip, names};
use waveguide_nodeconfig::{Sheet, Stack, Subject, check, key};

use crate::cli::{LayerSource, NodeView, Output, Server};
use crate::layers::Flags;
use crate::layers::impact::shown;
use crate::layers::{Fleet, edit};
use crate::output;

async fn load(server: &Server, node: &str, view: &NodeView) -> Result<(Fleet, Subject)> {
    let (fleet, hub) = Fleet::of(server, &view.from).await?;
    let (subject, _) = fleet.subject(hub.as_ref(), node, &view.facts).await?;
    if let Some(base) = fleet.layers.base("").0.filter(|_| subject.version.is_empty()) {
        note!("warning: the version of {node} is not known, so this takes {}; --version names another", base.title());
    }
    let own = || fleet.layers.all().iter().filter(|it| !it.spec.node.is_empty());
    if hub.is_none()
        && own().all(|it| it.spec.node != subject.name)
        && let Some(near) = names::closest(node, own().map(|it| fleet.original_name(it)))
    {
        note!("warning: no layer is for {node} alone; one is for {near}");
    }
    Ok((fleet, subject))
}

fn warn(fleet: &Fleet, stack: &Stack, subject: &Subject) {
    let mut nodes = fleet.labels();
    nodes.insert(subject.name.clone(), subject.labels.clone());
    let findings = check::some(&fleet.layers, Some(&nodes), stack.sheets.iter().map(|sheet| sheet.object));
    if let Some(fault) = findings.iter().find(|it| it.is_error()) {
        note!("warning: this config is not valid, so no hub sends it: {fault}");
    }
    if let Some(why) = stack.unknown.as_ref().filter(|_| !subject.board.is_empty()) {
        note!("warning: the hardware of {} is unknown: {why}", subject.name);
    }
}

pub async fn render(server: &Server, node: &str, view: &NodeView) -> Result<()> {
    let (fleet, subject) = load(server, node, view).await?;
    let stack = fleet.layers.stack(&subject);
    warn(&fleet, &stack, &subject);
    output::json(&stack.render());
    Ok(())
}

/// Says whether the config has the key.
pub async fn explain(
    server: &Server,
    node: &str,
    key: Option<String>,
    show_secrets: bool,
    view: &NodeView,
) -> Result<bool> {
    let (fleet, subject) = load(server, node, view).await?;
    let (stack, under) = (fleet.layers.stack(&subject), key.as_deref().map(key::parse).unwrap_or_default());
    warn(&fleet, &stack, &subject);
    let (origins, root) = (stack.explain(&under), &stack.description.root);
    let value =
        |path: &[String], value: &Value| if show_secrets { value.clone() } else { stack.secrets().mask(path, value) };
    let actions = |path: &key::Path| stack.description.table.actions(std::slice::from_ref(path), false);
    if view.output.is_json() {
        let from =
            |sheet: &Sheet, value: Value| json!({"layer": sheet.layer, "name": sheet.object.name(), "value": value});
        let items = origins.iter().map(|it| {
            let mut item = from(&it.set_by, value(&it.path, &it.value));
            item["overrode"] = it.overridden.iter().map(|(sheet, old)| from(sheet, value(&it.path, old))).collect();
            (item["key"], item["actions"]) = (json!(key::format(&it.path)), json!(actions(&it.path)));
            item["description"] = json!(root.at(&it.path).map(|entry| &entry.description));
            item
        });
        let layers = Vec::from_iter(stack.sheets.iter().map(|sheet| sheet.object.name()));
        output::json(&json!({"node": subject.name, "layers": layers, "items": Vec::from_iter(items)}));
        return Ok(!origins.is_empty() || key.is_none());
    }
    let layers = Vec::from_iter(stack.sheets.iter().map(Sheet::title)).join(", ");
    say!("Layers of {}, from the lowest: {}\n", subject.name, if layers.is_empty() { "none" } else { &layers });
    let width = if origins.len() == 1 { usize::MAX } else { 40 };
    let cell = |path: &[String], any: &Value| {
        let text = shown(&value(path, any));
        if text.len() > width { format!("{}...", clip(&text, width - 3)) } else { text }
    };
    let rows = origins.iter().map(|it| {
        let overridden =
            it.overridden.iter().map(|(sheet, old)| format!("{} in {}", cell(&it.path, old), sheet.title()));
        vec![key::format(&it.path), cell(&it.path, &it.value), it.set_by.title(), Vec::from_iter(overridden).join(", ")]
    });
    output::table(&["key", "value", "set by", "overrode"], rows);
    if let Some(key) = key.as_ref().filter(|_| origins.is_empty()) {
        say!("No layer sets {key}.");
    }
    if let Some(entry) = root.at(&under).filter(|entry| !entry.description.is_empty()) {
        let (rule, actions) = (entry.rule.in_words(), actions(&under));
        say!("\n{}", entry.description);
        entry
            .kind
            .into_iter()
            .for_each(|kind| say!("It must be {}.", if rule.is_empty() { kind.in_words() } else { &rule }));
        say!("A change takes {}.", if actions.is_empty() { "no action".into() } else { actions.join(", ") });
    }
    Ok(!origins.is_empty() || key.is_none())
}

/// Says whether all are valid.
pub async fn check(server: &Server, from: &LayerSource, format: &Output) -> Result<bool> {
    let (fleet, hub) = Fleet::of(server, from).await?;
    let labels = Some(fleet.labels()).filter(|labels| hub.is_some() || !labels.is_empty());
    let (findings, count) = (check::all(&fleet.layers, labels.as_ref()), fleet.layers.all().len());
    let is_valid = !findings.iter().any(check::Finding::is_error);
    if format.is_json() {
        let item = |it: &check::Finding| json!({"name": it.object, "error": it.is_error(), "field": it.field, "key": it.key(), "message": it.message});
        output::json(&json!({"valid": is_valid, "checked": count, "items": Vec::from_iter(findings.iter().map(item))}));
        return Ok(is_valid);
    }
    let errors = edit::report(findings, |_| None);
    let basis = if fleet.layers.description().root.fields.is_empty() {
        "; there is no metadata to check values by"
    } else {
        ""
    };
    say!("NodeConfigs checked: {count}. Errors: {errors}{basis}.");
    Ok(is_valid)
}
