//! Strings and regular expressions.

use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use super::super::layout::Mode;
use super::super::value::{Outcome, Value, fits};
use super::{ANY, Call, Function, Side, yields};

/// A policy's objects are this far indented in the text of a hub template.
const HUB_INDENT: usize = 8;

pub const ALL: &[Function] = &[
    ("trim", 1, 1, |c| yields(c.text(0)?.trim())),
    ("trimAll trimall", 2, 2, |c| yields(c.text(1)?.trim_matches(&*Vec::from_iter(c.text(0)?.chars().take(1000))))),
    ("trimPrefix", 2, 2, |c| yields(c.text(1)?.strip_prefix(c.text(0)?).unwrap_or(c.text(1)?))),
    ("trimSuffix", 2, 2, |c| yields(c.text(1)?.strip_suffix(c.text(0)?).unwrap_or(c.text(1)?))),
    ("upper", 1, 1, |c| yields(c.text(0)?.to_uppercase())),
    ("lower", 1, 1, |c| yields(c.text(0)?.to_lowercase())),
    ("title", 1, 1, |c| yields(title(c.text(0)?))),
    ("snakecase", 1, 1, |c| yields(heck::AsSnakeCase(c.text(0)?).to_string())),
    ("kebabcase", 1, 1, |c| yields(heck::AsKebabCase(c.text(0)?).to_string())),
    ("camelcase", 1, 1, |c| yields(heck::AsUpperCamelCase(c.text(0)?).to_string())),
    ("nospace", 1, 1, |c| yields(c.text(0)?.replace(char::is_whitespace, ""))),
    ("contains", 2, 2, |c| yields(c.text(1)?.contains(c.text(0)?))),
    ("hasPrefix", 2, 2, |c| yields(c.text(1)?.starts_with(c.text(0)?))),
    ("hasSuffix", 2, 2, |c| yields(c.text(1)?.ends_with(c.text(0)?))),
    ("replace", 3, 3, |c| yields(replace(c.text(2)?, c.text(0)?, c.text(1)?)?)),
    ("repeat", 2, 2, |c| {
        let (count, text) = (c.count(0)?, c.text(1)?);
        fits(text.len().saturating_mul(count)).map(|()| text.repeat(count).into())
    }),
    ("substr", 3, 3, |c| yields(part(c.text(2)?, c.int(0)?.max(0) as usize, c.count(1).unwrap_or(usize::MAX))?)),
    ("trunc", 2, 2, |c| match (c.int(0)?, c.text(1)?) {
        (count @ 0.., text) => yields(part(text, 0, count as usize)?),
        (count, text) => yields(part(text, text.len().saturating_sub(count.unsigned_abs() as usize), usize::MAX)?),
    }),
    ("abbrev", 2, 2, |c| match (c.int(0)?, c.text(1)?) {
        (width @ 4.., text) if text.len() > width as usize => {
            yields(part(text, 0, width as usize - 3)?.to_owned() + "...")
        }
        (_, text) => yields(text),
    }),
    ("plural", 3, 3, |c| yields(c.text(usize::from(c.int(2)? != 1))?)),
    ("toString", 1, 1, |c| c.printed(0).map(Value::Text)),
    ("cat", 0, ANY, |c| join(&c.texts(c.arguments)?, " ")),
    ("quote", 0, ANY, |c| quoted(c, |text| serde_json::Value::from(text).to_string())),
    ("squote", 0, ANY, |c| quoted(c, |text| format!("'{text}'"))),
    ("join", 2, 2, |c| join(&items_as_text(c, 1)?, c.text(0)?)),
    ("toStrings", 1, 1, |c| Value::list(items_as_text(c, 0)?.into_iter().map(Value::Text))),
    ("splitList", 2, 2, |c| Value::list(split(c, 1, usize::MAX)?)),
    ("split", 2, 2, |c| split(c, 1, usize::MAX).and_then(|parts| numbered(c, parts))),
    ("splitn", 3, 3, |c| split(c, 2, c.int(1)? as usize).and_then(|parts| numbered(c, parts))),
    ("indent", 2, 2, |c| yields(indent(c.text(1)?, c.count(0)?.saturating_add(margin(c)))?.trim())),
    ("nindent", 2, 2, |c| yields(format!("\n{}", indent(c.text(1)?, c.count(0)?)?))),
    ("autoindent", 1, 1, |c| {
        let is_quoted = c.program.spot(c.at).mode == Mode::Quoted;
        let spaces = if is_quoted { 0 } else { c.program.layout.spaces_before(c.at, c.program.side) };
        yields(indent(c.text(0)?, spaces)?.trim())
    }),
    ("base", 1, 1, |c| yields(c.text(0)?.rsplit('/').find(|part| !part.is_empty()).unwrap_or("."))),
    ("dir", 1, 1, |c| {
        yields(c.text(0)?.rsplit_once('/').map_or(".", |(dir, _)| if dir.is_empty() { "/" } else { dir }))
    }),
    ("ext", 1, 1, |c| {
        let name = c.text(0)?.rsplit('/').next().unwrap_or_default();
        yields(name.rfind('.').map_or("", |dot| &name[dot..]))
    }),
    ("regexQuoteMeta", 1, 1, |c| yields(regex::escape(c.text(0)?))),
    ("regexMatch", 2, 2, |c| yields(pattern(c)?.is_match(c.text(1)?))),
    ("regexFind", 2, 2, |c| yields(pattern(c)?.find(c.text(1)?).map_or("", |found| found.as_str()))),
    ("regexFindAll", 3, 3, |c| {
        let (regex, text, most) = (pattern(c)?, c.text(1)?, c.int(2)? as usize);
        Value::list(regex.find_iter(text).take(most).map(|found| found.as_str()))
    }),
    ("regexSplit", 3, 3, |c| Value::list(pattern(c)?.splitn(c.text(1)?, c.int(2)? as usize))),
    ("regexReplaceAll", 3, 3, |c| replace_matches(c, true)),
    ("regexReplaceAllLiteral", 3, 3, |c| replace_matches(c, false)),
];

fn title(text: &str) -> String {
    let mut is_in_word = false;
    let letter = |c: char| match std::mem::replace(&mut is_in_word, c.is_alphanumeric() || c == '_') {
        true => c,
        false => c.to_uppercase().next().unwrap_or(c),
    };
    text.chars().map(letter).collect()
}

/// By bytes, as in Go, but never inside a character.
fn part(text: &str, from: usize, to: usize) -> Outcome<&str> {
    text.get(text.ceil_char_boundary(from)..text.floor_char_boundary(to))
        .ok_or_else(|| "the start is after the end".into())
}

fn replace(text: &str, old: &str, new: &str) -> Outcome<String> {
    fits(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new))
}

fn margin(c: &Call) -> usize {
    if c.program.side == Side::Hub { HUB_INDENT } else { 0 }
}

fn indent(text: &str, spaces: usize) -> Outcome<String> {
    fits(spaces)?;
    let pad = " ".repeat(spaces);
    replace(text, "\n", &format!("\n{pad}")).map(|text| pad + &text)
}

fn join(texts: &[Rc<str>], separator: &str) -> Outcome {
    fits(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    yields(texts.join(separator))
}

fn quoted(c: &mut Call, quote: fn(&str) -> String) -> Outcome {
    join(&Vec::from_iter(c.texts(c.arguments)?.iter().map(|text| quote(text).into())), " ")
}

/// A value that is no list counts as a list of one.
pub(super) fn items_as_text(c: &mut Call, index: usize) -> Outcome<Vec<Rc<str>>> {
    let items = c.list(index).unwrap_or(&c.arguments[index..=index]);
    c.texts(items)
}

fn split<'a>(c: &mut Call<'a>, index: usize, most: usize) -> Outcome<Vec<&'a str>> {
    let (separator, text) = (c.text(0)?, c.text(index)?);
    let parts = match separator {
        "" => Vec::from_iter(text.split_inclusive(|_| true)),
        _ => Vec::from_iter(text.splitn(most, separator)),
    };
    c.heap.spend(parts.len()).map(|()| parts)
}

fn numbered(c: &mut Call, parts: Vec<&str>) -> Outcome {
    c.heap.text_map(parts.into_iter().enumerate().map(|(at, part)| (format!("_{at}").into(), part.into())).collect())
}

fn pattern(c: &mut Call) -> Outcome<Regex> {
    let (source, text) = (c.text(0)?, c.text(1)?);
    // Compiling is slow, and matching can take time for each pair of a state and a byte.
    c.heap.spend(200 + source.len() * (10 + text.len() / 64))?;
    RegexBuilder::new(source).size_limit(1 << 20).build().map_err(|error| error.to_string().into())
}

fn replace_matches(c: &mut Call, expands: bool) -> Outcome {
    let (regex, text, new) = (pattern(c)?, c.text(1)?, c.text(2)?);
    let (mut result, mut done, references) = (String::new(), 0, if expands { new.matches('$').count() } else { 0 });
    for captures in regex.captures_iter(text) {
        let found = captures.get_match();
        c.heap.spend(4 + references)?;
        fits(result.len() + new.len() + references * found.len())?;
        result += &text[done..found.start()];
        match expands {
            true => captures.expand(new, &mut result),
            false => result += new,
        }
        done = found.end();
    }
    yields(result + &text[done..])
}
