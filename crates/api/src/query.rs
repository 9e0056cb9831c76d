//! A health check's PromQL, with the target's name and labels filled in.

use crate::Labels;

/// Fills in `{{.Name}}`, `{{.Labels.key}}` and `{{index .Labels "key"}}`. `label` gives a label's value.
fn fill(template: &str, name: &str, label: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, tail)) = rest.split_once("{{") {
        let (field, after) = tail.split_once("}}").ok_or("a {{ is not closed; add }}")?;
        let key = match field.split_whitespace().collect::<Vec<_>>()[..] {
            [".Name"] => Ok(None),
            [path] => path.strip_prefix(".Labels.").ok_or(()).map(Some),
            ["index", ".Labels", key] => {
                key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).ok_or(()).map(Some)
            }
            _ => Err(()),
        };
        let key = key.map_err(|()| {
            format!("{{{{{}}}}} is not known; use {{{{.Name}}}} or {{{{.Labels.KEY}}}}", crate::clip(field, 80))
        })?;
        let value = match key {
            Some(key) => label(key).ok_or_else(|| format!("{name} has no label {key}, which the query needs"))?,
            None => name.into(),
        };
        // Such text can neither end a PromQL string nor escape in one.
        crate::names::label_value(&value)?;
        (filled, rest) = (filled + before + &value, after);
    }
    Ok(filled + rest)
}

pub fn render(template: &str, name: &str, labels: &Labels) -> Result<String, String> {
    fill(template, name, |key| labels.get(key).cloned())
}

pub fn check(template: &str) -> Result<(), String> {
    fill(template, "", |_| Some(String::new())).map(drop)
}

/// Whether the query compares without `bool`, outside all brackets. Such a query returns only the series that pass,
/// with their own values, so a 0 from it is no sign of trouble.
pub fn is_filter(query: &str) -> bool {
    let (mut depth, mut quote, mut escaped, mut found) = (0, None, false, false);
    for (at, character) in query.char_indices() {
        match (quote, character) {
            (Some(_), _) if escaped => escaped = false,
            (Some('"' | '\''), '\\') => escaped = true,
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (_, '"' | '\'' | '`') => quote = Some(character),
            (_, '#') => quote = Some('\n'),
            (_, '(' | '{' | '[') => depth += 1,
            (_, ')' | '}' | ']') => depth -= 1,
            (_, '=' | '<' | '>') if depth == 0 => {
                if query[at + 1..].trim_start_matches(['=', ' ', '\n']).starts_with("bool") {
                    return false;
                }
                found = true;
            }
            _ => {}
        }
    }
    // What `or` adds need not have passed.
    found && !query.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("or"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_and_labels_are_filled_in() {
        let labels = Labels::from([("site".into(), "oslo-1".into()), ("a/b".into(), "x\"} or 1".into())]);
        let fill = |template| render(template, "n", &labels);
        assert_eq!(fill(r#"up{s="{{.Labels.site}}",n="{{ .Name }}"}"#).unwrap(), r#"up{s="oslo-1",n="n"}"#);
        assert_eq!(fill(r#"{{index .Labels "site"}}"#).unwrap(), "oslo-1");
        for template in ["{{.Labels.gone}}", "{{.Site}}", "{{.Name", r#"{{index .Labels "a/b"}}"#] {
            assert!(fill(template).is_err(), "{template}");
        }
    }

    #[test]
    fn filters_are_told_from_values() {
        for (query, expected) in [
            ("errors == 0", true),
            ("rate(x[5m]) < 1 and up", true),
            ("up == bool 1", false),
            (r#"up{a="x>y"}"#, false),
            ("count(up == 1)", false),
            ("up == 1 or vector(0)", false),
        ] {
            assert_eq!(is_filter(query), expected, "{query}");
        }
    }
}
