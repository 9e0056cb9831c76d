//! The metadata as a web page: one row for each parameter.

use waveguide_nodeconfig::metadata::Entry;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn rows(entry: &Entry, key: &str, out: &mut String) {
    if let Some(kind) = entry.kind {
        let flags = [
            (entry.required, "required"),
            (entry.read_only, "read-only"),
            (entry.deprecated, "deprecated"),
            (entry.secret, "secret"),
        ];
        let notes = Vec::from_iter(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word)).join(", ");
        let cells = [key, kind.in_words(), &entry.rule.in_words(), &entry.action, &notes, &entry.description];
        *out += &format!("<tr>{}</tr>\n", String::from_iter(cells.map(|cell| format!("<td>{}</td>", escape(cell)))));
    }
    let inner =
        entry.fields.iter().map(|(name, it)| (name.as_str(), it)).chain(entry.values.as_deref().map(|it| ("*", it)));
    inner.for_each(|(name, it)| rows(it, format!("{key}.{name}").trim_start_matches('.'), out));
}

pub fn html(title: &str, metadata: &Entry) -> String {
    let (title, mut body) = (escape(&format!("Parameters in {title}")), String::new());
    rows(metadata, "", &mut body);
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>
<style>body{{font-family:sans-serif}} table{{border-collapse:collapse}} td,th{{border:1px solid #aaa;padding:4px;text-align:left;overflow-wrap:anywhere}}</style>
<h1>{title}</h1>\n<table>\n<tr><th>Key</th><th>Type</th><th>Allowed</th><th>Action</th><th>Notes</th><th>Description</th></tr>\n{body}</table>\n</html>"
    )
}
