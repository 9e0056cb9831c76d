//! An object as the text of a template, and how each action's output must be written to stay in its field.
//!
//! The indentation is that of Open Cluster Management, because policies count on it in `indent`.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Fault, Side};

/// What makes a field's line lose its quotes, so that YAML decides its type.
const TYPED: &str = r"(?:\|[ \t]*(?:toInt|toBool|toLiteral)|copyConfigMapData|copySecretData)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// The output is YAML.
    Bare,
    Quoted,
    /// A block whose lines are indented this far.
    Block(usize),
}

/// A key or a string that holds actions.
#[derive(Debug)]
pub struct Spot {
    start: usize,
    path: String,
    pub mode: Mode,
}

#[derive(Debug)]
pub struct Layout {
    pub text: String,
    /// In order. The first starts at 0.
    spots: Vec<Spot>,
}

impl Layout {
    pub fn of_text(text: String) -> Self {
        Self { text, spots: vec![Spot { start: 0, path: String::new(), mode: Mode::Bare }] }
    }

    pub fn of_object(object: &Value, side: Side) -> Self {
        let mut layout = Self::of_text(String::new());
        layout.value(object, side, "", 0, false);
        layout
    }

    pub fn spot(&self, offset: usize) -> &Spot {
        &self.spots[self.spots.partition_point(|spot| spot.start <= offset).saturating_sub(1)]
    }

    /// `line` counts from 1.
    pub fn end_of_line(&self, line: usize) -> usize {
        self.text.match_indices('\n').nth(line.saturating_sub(1)).map_or(self.text.len(), |(at, _)| at)
    }

    pub fn fault(&self, offset: usize, message: &str) -> Fault {
        let (spot, offset) = (self.spot(offset), self.text.floor_char_boundary(offset));
        let lines = |from: usize| self.text[from..offset].matches('\n').count();
        let message = format!("template: tmpl:{}: {}", lines(0) + 1, waveguide_api::clip(message, 1000));
        Fault { path: spot.path.clone(), line: lines(spot.start), message }
    }

    /// The spaces just before the first action of the line that holds `offset`.
    pub fn spaces_before(&self, offset: usize, side: Side) -> usize {
        let line = self.text[..self.text.floor_char_boundary(offset)].rsplit('\n').next().unwrap_or_default();
        let before = line.split(side.delimiters().0).next().unwrap_or_default().trim_end_matches(['\'', '"']);
        before.len() - before.trim_end_matches(' ').len()
    }

    /// Writes from the current column, which is `indent` unless the value follows a key, to the end of a line.
    fn value(&mut self, value: &Value, side: Side, path: &str, indent: usize, follows_key: bool) {
        let pad = |text: &mut String, is_first: bool| match (is_first, follows_key) {
            (true, false) => {}
            (true, true) => _ = write!(text, "\n{:indent$}", ""),
            (false, _) => _ = write!(text, "{:indent$}", ""),
        };
        match value {
            Value::Object(fields) if side.is_used_in(value) => {
                for (index, (key, field)) in fields.iter().enumerate() {
                    let path = format!("{path}.{key}");
                    pad(&mut self.text, index == 0);
                    self.quoted(key, side, &path);
                    self.text += ": ";
                    self.value(field, side, &path, indent + 2, true);
                }
            }
            Value::Array(items) if side.is_used_in(value) => {
                for (index, item) in items.iter().enumerate() {
                    pad(&mut self.text, index == 0);
                    self.text += "- ";
                    self.value(item, side, &format!("{path}[{index}]"), indent + 2, false);
                }
            }
            Value::String(text) if side.is_used_in(value) => self.string(text, side, path, indent, follows_key),
            _ => {
                flow(value, &mut self.text);
                self.text.push('\n');
            }
        }
    }

    fn begin(&mut self, path: &str, mode: Mode) {
        self.spots.push(Spot { start: self.text.len(), path: path.into(), mode });
    }

    fn string(&mut self, text: &str, side: Side, path: &str, indent: usize, follows_key: bool) {
        static IS_TYPED: LazyLock<Regex> = LazyLock::new(|| Regex::new(TYPED).expect("a valid pattern"));
        let first = text.trim_start().lines().next().unwrap_or_default();
        if follows_key && first.starts_with(side.delimiters().0) && IS_TYPED.is_match(first) {
            self.begin(path, Mode::Bare);
            self.text += &text.trim().replace('\n', &format!("\n{:indent$}", ""));
        } else if text.contains('\n') && !text.contains(|c| is_special(c) && !['\n', '\t'].contains(&c)) {
            let body = text.strip_suffix('\n').unwrap_or(text);
            let width = if text.starts_with([' ', '\t', '\n']) { "2" } else { "" };
            let ending = if body.len() == text.len() {
                "-"
            } else if body.ends_with('\n') {
                "+"
            } else {
                ""
            };
            _ = writeln!(self.text, "|{width}{ending}");
            self.begin(path, Mode::Block(indent));
            _ = write!(self.text, "{:indent$}", "");
            self.text += &without_typed_quotes(body, side).replace('\n', &format!("\n{:indent$}", ""));
        } else {
            self.quoted(text, side, path);
        }
        self.text.push('\n');
    }

    /// Escapes the text, but not the actions in it.
    fn quoted(&mut self, mut rest: &str, side: Side, path: &str) {
        let (open, close) = side.delimiters();
        if rest.contains(open) {
            self.begin(path, Mode::Quoted);
        }
        self.text.push('"');
        while let Some(start) = rest.find(open) {
            escape(&rest[..start], &mut self.text);
            let end = start + open.len() + action_length(&rest[start + open.len()..], close);
            self.text += &rest[start..end];
            rest = &rest[end..];
        }
        escape(rest, &mut self.text);
        self.text.push('"');
    }
}

/// Up to and with the closing delimiter, which does not count inside a literal or a comment.
fn action_length(text: &str, close: &str) -> usize {
    let (bytes, mut at, mut inside) = (text.as_bytes(), 0, None::<&[u8]>);
    while let Some(rest) = bytes.get(at..).filter(|rest| !rest.is_empty()) {
        match (inside, rest) {
            (None, _) if rest.starts_with(close.as_bytes()) => return at + close.len(),
            (None, [b'"' | b'`' | b'\'', ..]) => inside = Some(&rest[..1]),
            (None, [b'/', b'*', ..]) => inside = Some(b"*/"),
            (Some(b"\"" | b"'"), [b'\\', ..]) => at += 1,
            (Some(end), _) if rest.starts_with(end) => inside = None,
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// YAML reads these as line breaks, or not at all.
fn is_special(c: char) -> bool {
    c.is_control() || ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'].contains(&c)
}

/// For the inside of double quotes.
fn escape(text: &str, into: &mut String) {
    for c in text.chars() {
        match c {
            '"' | '\\' => into.extend(['\\', c]),
            c if is_special(c) => _ = write!(into, "\\u{:04x}", u32::from(c)),
            c => into.push(c),
        }
    }
}

/// A value without actions, on one line.
fn flow(value: &Value, into: &mut String) {
    let string = |text: &str, into: &mut String| {
        into.push('"');
        escape(text, into);
        into.push('"');
    };
    match value {
        Value::String(text) => string(text, into),
        Value::Array(items) => {
            into.push('[');
            for item in items {
                flow(item, into);
                *into += ", ";
            }
            into.push(']');
        }
        Value::Object(fields) => {
            into.push('{');
            for (key, field) in fields {
                string(key, into);
                *into += ": ";
                flow(field, into);
                *into += ", ";
            }
            into.push('}');
        }
        scalar => _ = write!(into, "{scalar}"),
    }
}

/// Takes the quotes, or the block marker, from each `key: '{{ … | toInt }}'` of a YAML text.
pub fn without_typed_quotes(text: &str, side: Side) -> String {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [Side::Hub, Side::Cluster].map(|side| {
            let open = regex::escape(side.delimiters().0);
            let single = format!(r"'[ \t]*({open}[^'\n]*{TYPED}[^'\n]*)'");
            let double = format!(r#""[ \t]*({open}.*?{TYPED}.*?\}}\}}[^"\n]*)""#);
            let block = format!(r"[|>][-+]?\s+({open}.*{TYPED}.*)");
            Regex::new(&format!(r":[ \t]+(?:{single}|{double}|{block})")).expect("a valid pattern")
        })
    });
    PATTERNS[usize::from(side == Side::Cluster)].replace_all(text, ": $1$2$3").into()
}

impl Mode {
    /// An action's output as it is written into the template's result.
    pub fn fit(self, output: &str) -> Cow<'_, str> {
        match self {
            Self::Quoted => {
                let mut escaped = String::new();
                escape(output, &mut escaped);
                escaped.into()
            }
            Self::Block(indent) => {
                let escapes = |line: &str| {
                    let inner = line.trim_start_matches(' ');
                    !inner.is_empty() && line.len() - inner.len() < indent
                };
                // YAML ends a line at a lone carriage return too.
                let output = if output.contains('\r') {
                    output.replace("\r\n", "\n").replace('\r', "\n").into()
                } else {
                    Cow::from(output)
                };
                match output.split('\n').skip(1).any(escapes) {
                    true => output.replace('\n', &format!("\n{:indent$}", "")).into(),
                    false => output,
                }
            }
            Self::Bare => output.into(),
        }
    }
}
