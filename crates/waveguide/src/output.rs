//! Printing.

use serde::Serialize;
pub use waveguide_client::view::verdict;

/// A line of standard output.
macro_rules! say {
    ($($format:tt)*) => { waveguide_client::notes::line(std::io::stdout(), &format!($($format)*)) };
}

pub fn json(value: &impl Serialize) {
    say!("{}", serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Objects as YAML documents, or as a JSON list.
pub fn documents(objects: &[serde_json::Value], format: &crate::cli::Output) {
    if format.is_json() {
        return json(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    }
    for text in objects.iter().map(waveguide_api::yaml::write) {
        say!("---\n{}", text.strip_suffix('\n').unwrap_or(&text));
    }
}

/// Aligned columns under a header. Without rows it prints nothing.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let header = Vec::from_iter(header.iter().map(|title| title.to_uppercase()));
    let rows = Vec::from_iter([header].into_iter().chain(rows));
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.replace('\n', " ") + &" ".repeat(width + 3 - cell.chars().count()));
        say!("{}", padded.collect::<String>().trim_end());
    }
}

pub fn indented(text: &str, spaces: usize) {
    text.lines().for_each(|line| say!("{:spaces$}{line}", ""));
}

/// The first few names, and how many more there are.
pub fn some<T: AsRef<str>>(names: &[T]) -> String {
    waveguide_planner::some(names)
}
