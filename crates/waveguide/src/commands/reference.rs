//! `reference`: what the help texts and the schemas say, as pages.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory};
use waveguide_api::Object;
use waveguide_api::kinds::{Class, KINDS};
use waveguide_api::resources::{ConfigurationPolicy, OperatorPolicy};
use waveguide_api::schema::Schema;

use crate::cli::{Cli, Reference};

pub fn run(command: Reference) -> Result<()> {
    match command {
        Reference::Commands => say!("{}", commands().join("\n")),
        Reference::Resources => say!("{}", resources().join("\n")),
        Reference::Man { folder } => {
            let written =
                std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.with_context(|| format!("cannot write in {}", folder.display()))?;
            say!("Wrote the man pages in {}.", folder.display());
        }
    }
    Ok(())
}

/// As one line of a table, in which nothing is taken for a tag or a column.
fn cell(text: impl ToString) -> String {
    let line = Vec::from_iter(text.to_string().split_whitespace().map(String::from)).join(" ").replace('|', "\\|");
    let parts = line
        .split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 0 { part.replace('<', "&lt;") } else { part.into() });
    Vec::from_iter(parts).join("`")
}

fn commands() -> Vec<String> {
    let mut lines = vec!["# Commands\n\n`waveguide reference commands` prints this page. [Command line](../command-line.md) has the conventions.".into()];
    add_command(&Cli::command(), "waveguide", &mut lines);
    lines
}

fn add_command(command: &Command, words: &str, lines: &mut Vec<String>) {
    lines.push(format!("\n## {words}\n\n{}", command.get_about().map(cell).unwrap_or_default()));
    let rows = Vec::from_iter(command.get_arguments().filter(|it| !it.is_hide_set()).map(argument));
    lines.extend(
        (!rows.is_empty()).then(|| format!("\n| Argument | Default | Meaning |\n|---|---|---|\n{}", rows.join("\n"))),
    );
    for inner in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        add_command(inner, &format!("{words} {}", inner.get_name()), lines);
    }
}

fn argument(arg: &Arg) -> String {
    let choices = Vec::from_iter(arg.get_possible_values().iter().map(|it| it.get_name().to_owned())).join("|");
    let names = arg.get_value_names().map(|all| Vec::from_iter(all.iter().map(ToString::to_string)).join(" "));
    let name = names.unwrap_or_else(|| arg.get_id().as_str().to_uppercase());
    let value = arg.get_action().takes_values().then_some(if choices.is_empty() { name } else { choices });
    let flags = [arg.get_short().map(|it| format!("-{it},")), arg.get_long().map(|it| format!("--{it}")), value];
    let defaults = arg.get_default_values().iter().filter(|it| !arg.is_hide_default_value_set() && !it.is_empty());
    let defaults =
        defaults.map(|it| format!("`{}`", it.display())).chain(arg.get_env().map(|it| format!("`${}`", it.display())));
    let default = if arg.is_required_set() { "Required".into() } else { Vec::from_iter(defaults).join(", ") };
    let flags = Vec::from_iter(flags.into_iter().flatten()).join(" ");
    format!(
        "| {} | {default} | {} |",
        cell(format!("`{}`", flags.trim_end_matches(','))),
        arg.get_help().map(cell).unwrap_or_default()
    )
}

fn resources() -> Vec<String> {
    let mut lines = vec![
        "# Resources\n\n`waveguide reference resources` prints this page. `kubectl explain` also describes the hub's own kinds. `[]` stands\n\
         for each item of a list, and `*` for each key of a map."
            .into(),
    ];
    let stored = KINDS.iter().filter(|it| it.class != Class::Internal && !it.is_built_in()).map(|kind| {
        let names = Vec::from_iter([kind.plural].iter().chain(kind.short_names).map(|it| format!("`{it}`"))).join(", ");
        let scope = if kind.is_namespaced() { "in a namespace" } else { "in no namespace" };
        (kind.kind, (format!("`{}`, {scope}. Also called {names}.", kind.api_version()), kind.schema.clone()))
    });
    let all = BTreeMap::from_iter(stored.chain([template::<ConfigurationPolicy>(), template::<OperatorPolicy>()]));
    for (kind, (place, schema)) in all {
        lines.push(format!("\n## {kind}\n\n{}\n\n{place}", cell(&schema.description)));
        lines.push("\n| Field | Type | Meaning |\n|---|---|---|".into());
        add_fields(&schema, "", &mut lines);
    }
    lines
}

/// A kind that exists only inside a Policy.
fn template<T: Object>() -> (&'static str, (String, Schema)) {
    let mut schema = Schema::of_object::<T>();
    schema.properties.remove("status");
    (T::KIND, (format!("`{}`, in a Policy's `spec.policy-templates`.", T::api_version(&())), schema))
}

fn type_of(schema: &Schema) -> String {
    match (&schema.items, &schema.additional_properties) {
        (Some(item), _) => format!("list of {}", type_of(item)),
        (_, Some(value)) => format!("map of {}", type_of(value)),
        _ if !schema.r#enum.is_empty() => {
            Vec::from_iter(schema.r#enum.iter().filter(|it| !it.is_empty()).map(|it| format!("`{it}`"))).join(", ")
        }
        _ if schema.int_or_string => "integer or string".into(),
        _ if schema.format == "date-time" => "time".into(),
        _ if schema.r#type.is_empty() => "any".into(),
        _ => schema.r#type.clone(),
    }
}

fn add_fields(schema: &Schema, path: &str, lines: &mut Vec<String>) {
    schema.items.iter().for_each(|item| add_fields(item, &format!("{path}[]"), lines));
    schema.additional_properties.iter().for_each(|value| add_fields(value, &format!("{path}.*"), lines));
    for (name, field) in &schema.properties {
        let own = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        if ["apiVersion", "kind", "metadata"].contains(&own.as_str()) {
            continue;
        }
        let required = if schema.required.contains(name) { ", required" } else { "" };
        let default = field.default.iter().map(|it| format!(", default `{it}`"));
        lines.push(format!(
            "| `{own}` | {}{required}{} | {} |",
            type_of(field),
            String::from_iter(default),
            cell(&field.description)
        ));
        // These have the same fields in every kind.
        let is_common =
            name == "conditions" || field.properties.contains_key("matchExpressions") && field.properties.len() == 2;
        if !is_common {
            add_fields(field, &own, lines);
        }
    }
}
