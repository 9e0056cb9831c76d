//! The one reader of users' YAML and JSON. It reads values as Kubernetes does, and remembers their lines.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

/// The largest file.
pub const MAX_INPUT_BYTES: usize = 64 << 20;
/// The deepest nesting. With a Policy's wrapping added, it stays within what JSON parsers accept.
pub const MAX_DEPTH: usize = 100;
const LARGE_BYTES: usize = 1 << 20;
const MAX_NODES: usize = 5_000_000;
const MAX_DOCUMENTS: usize = 200_000;
/// Values that aliases may add, which is what stops an alias bomb.
const MAX_ALIAS_EVENTS: usize = 500_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Error {
    /// From 1; 0 if the fault has no one place.
    pub line: u64,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 { f.write_str(&self.message) } else { write!(f, "line {}: {}", self.line, self.message) }
    }
}

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub value: Value,
    lines: Lines,
}

/// Where a value starts, and the same for what it holds, under the path segments `.key` or `[index]`.
#[derive(Clone, Debug, Default)]
struct Lines {
    line: u64,
    children: Vec<(String, Lines)>,
}

impl Document {
    /// The line of a field such as `spec.clusters[2]`, or of its nearest parent that is present.
    pub fn line_of(&self, path: &str) -> u64 {
        self.follow(path).0
    }

    /// Whether the field is present.
    pub fn has(&self, path: &str) -> bool {
        self.follow(path).1
    }

    fn follow(&self, path: &str) -> (u64, bool) {
        let path = format!(".{path}");
        let (mut at, mut rest) = (&self.lines, path.as_str());
        loop {
            let steps = at.children.iter().filter_map(|(segment, lines)| Some((lines, rest.strip_prefix(segment)?)));
            let whole = steps.filter(|(_, tail)| tail.is_empty() || tail.starts_with(['.', '[']));
            match whole.min_by_key(|(_, tail)| tail.len()) {
                Some(step) => (at, rest) = step,
                None => return (at.line.max(1), rest.is_empty()),
            }
        }
    }

    /// Adds this document, or its items if it is a list.
    fn flatten(mut self, into: &mut Vec<Self>) {
        if self.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && self.value["items"].is_array() {
            let items = self.lines.children.into_iter().find(|(segment, _)| segment == ".items");
            self = Self { value: self.value["items"].take(), lines: items.unwrap_or_default().1 };
        }
        match self.value {
            Value::Null => {}
            Value::Array(items) => {
                let mut lines = self.lines.children.into_iter().map(|(_, lines)| lines);
                items
                    .into_iter()
                    .for_each(|value| Self { value, lines: lines.next().unwrap_or_default() }.flatten(into));
            }
            _ => into.push(self),
        }
    }
}

/// Every object in a file. Empty documents are skipped and lists are opened.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    read_with(bytes, false)
}

/// Like [`read`], but `yes`, `no`, `on` and `off` are strings, as Kustomize and the policy generators have it.
pub fn read_as_kustomize(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    read_with(bytes, true)
}

fn read_with(bytes: &[u8], strict_booleans: bool) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    let text = decode(bytes)?;
    let parsed = parse_in_halves(&text, strict_booleans).map_or_else(|| parse(&text, strict_booleans), Ok)?;
    parsed.into_iter().for_each(|document| document.flatten(&mut documents));
    Ok(documents)
}

/// Each document of a text that is already decoded, without lines, which makes it faster. Empty ones are skipped.
pub fn read_values(text: &str) -> Result<Vec<Value>, Error> {
    match serde_saphyr::from_multiple_with_options::<Value>(text, options(false)) {
        Ok(values) => Ok(values.into_iter().filter(|value| !value.is_null()).collect()),
        Err(error) => Err(explain(&error)),
    }
}

/// Reads a large file on two threads. `None` leaves it to one, which also words any error and limits aliases.
fn parse_in_halves(text: &str, strict_booleans: bool) -> Option<Vec<Document>> {
    let middle =
        Some(text.floor_char_boundary(text.len() / 2)).filter(|_| text.len() > LARGE_BYTES && !text.contains('*'))?;
    let (first, second) = text.split_at(middle + text[middle..].find("\n---\n")? + 1);
    // Blank lines stand for the first half, so that line numbers hold.
    let second = "\n".repeat(first.matches('\n').count()) + second;
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn_scoped(scope, || parse(&second, strict_booleans))
            .ok()?;
        Some(parse(first, strict_booleans).ok()?.into_iter().chain(other.join().ok()?.ok()?).collect())
    })
}

/// The single value in a text; null if there is none.
pub fn parse_value(text: &str) -> Result<Value, Error> {
    let mut documents = parse(text, false)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(extra)) => Err(Error { line: extra.lines.line, message: "only one document is allowed here".into() }),
        (first, None) => Ok(first.map_or(Value::Null, |document| document.value)),
    }
}

/// YAML as Kubernetes tools write it: sorted keys, lists not indented, no line wrapping.
pub fn write(value: &impl serde::Serialize) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: usize::MAX / 2 };
    serde_saphyr::to_string_with_options(value, options).unwrap_or_default()
}

/// A file as text, without byte-order marks.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(Error { line: 0, message: "is larger than 64 MiB; split it into several files".into() });
    }
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = body.as_chunks::<2>();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
        text.filter(|_| odd.is_empty()).ok_or(Error { line: 0, message: "is damaged UTF-16; save it as UTF-8".into() })
    };
    let text = match bytes {
        [0xFF, 0xFE, body @ ..] => utf16(body, u16::from_le_bytes)?,
        [0xFE, 0xFF, body @ ..] => utf16(body, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.into()).map_err(|error| Error {
            line: 1 + bytes[..error.utf8_error().valid_up_to()].iter().filter(|byte| **byte == b'\n').count() as u64,
            message: "is not UTF-8 text; save the file as UTF-8".into(),
        })?,
    };
    // Files that were joined with `cat` have a byte-order mark at the start of each part.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn options(strict_booleans: bool) -> serde_saphyr::Options {
    let mut options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        strict_booleans: strict_booleans,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 3 * MAX_NODES,
            max_total_scalar_bytes: 2 * MAX_INPUT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    options
}

fn parse(text: &str, strict_booleans: bool) -> Result<Vec<Document>, Error> {
    match serde_saphyr::from_multiple_with_options::<Spanned<Node>>(text, options(strict_booleans)) {
        Ok(nodes) => Ok(nodes.into_iter().map(Node::located).collect()),
        Err(error) => json_stream(text).filter(|_| error.budget_breach().is_none()).ok_or_else(|| explain(&error)),
    }
}

/// JSON that is not YAML: several values in a row, as `jq` prints them.
fn json_stream(text: &str) -> Option<Vec<Document>> {
    let values = serde_json::Deserializer::from_str(text).into_iter::<Value>().collect::<Result<Vec<_>, _>>().ok()?;
    let several = values.len() > 1 && values.iter().all(Value::is_object);
    several.then(|| values.into_iter().map(|value| Document { value, lines: Lines::default() }).collect())
}

fn explain(error: &serde_saphyr::Error) -> Error {
    let text = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = text.split(" at line ").next().unwrap_or_default().trim();
    let message = if error.budget_breach().is_some() || cause.contains("too large or too complex") {
        format!(
            "is too complex to read: the limits are {MAX_DEPTH} levels, {MAX_NODES} values, and {MAX_ALIAS_EVENTS} values from aliases"
        )
    } else {
        format!("not valid YAML or JSON: {cause}; check the indentation, quotes and brackets here and just above")
    };
    Error { line: error.location().map_or(0, |location| location.line()), message }
}

struct Node(Value, Vec<(String, Lines)>);

impl Node {
    fn located(node: Spanned<Self>) -> Document {
        Document { value: node.value.0, lines: Lines { line: node.referenced.line(), children: node.value.1 } }
    }

    fn leaf<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Self(value.into(), Vec::new()))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Node::leaf(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        Node::leaf(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        Node::leaf(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        Node::leaf(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        Node::leaf(value)
    }

    /// Kubernetes reads `2.0` and `1e3` as integers.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        if value.fract() == 0.0 && value.abs() < 9e15 { Node::leaf(value as i64) } else { Node::leaf(value) }
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Node, E> {
        Node::leaf(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        let (mut items, mut lines) = (Vec::new(), Vec::new());
        while let Some(item) = seq.next_element()?.map(Node::located) {
            lines.push((format!("[{}]", items.len()), item.lines));
            items.push(item.value);
        }
        Ok(Node(Value::Array(items), lines))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (mut fields, mut lines) = (Map::new(), Vec::new());
        while let Some((key, Node(value, children))) = map.next_entry::<Spanned<String>, Node>()? {
            lines.push((format!(".{}", key.value), Lines { line: key.referenced.line(), children }));
            fields.insert(key.value, value);
        }
        Ok(Node(Value::Object(fields), lines))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        read(bytes.as_ref()).unwrap().into_iter().map(|document| document.value).collect()
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let clean = [json!({"a": "x\ny\n", "b": [1]})];
        let utf16: Vec<u8> = "\u{feff}a: \"x\\ny\\n\"\nb: [1]".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(values("\u{feff}# note\r\n---\r\n---\r\na: |\r\n  x\r\n  y\r\nb:\r\n- 1 # one\r\n---\r\n"), clean);
        assert_eq!(values("{\n\t\"a\": \"x\\ny\\n\",\n\t\"b\": [1]\n}"), clean);
        assert_eq!(values(r#"{"kind": "List", "items": [{"a": "x\ny\n", "b": [1.0]}]}"#), clean);
        assert_eq!(values(utf16), clean);
        assert_eq!(values("{\"a\": 1}\n{\"a\": \"\\ud83d\\ude00\"}").len(), 2);
        assert_eq!(values(r#"{"a": "\ud83d\ude00\/"}"#), [json!({"a": "😀/"})]);
    }

    #[test]
    fn a_large_file_keeps_its_order_and_its_lines() {
        let text = String::from_iter((0..1100).map(|number| format!("---\n# {}\na: {number}\n", "x".repeat(1000))));
        let documents = parse_in_halves(&text, false).unwrap();
        assert_eq!(
            (documents.len(), &documents[1099].value, documents[1099].line_of("a")),
            (1100, &json!({"a": 1099}), 3300)
        );
        assert_eq!(read((text + "b: [").as_bytes()).unwrap_err().line, 3301);
    }

    #[test]
    fn scalars_follow_kubernetes() {
        let read =
            values("{a: yes, b: 0644, c: '1', d: 9007199254740993, e: ~, 5: x, base: &b {k: 1}, more: {<<: *b}}");
        let expected = json!({"a": true, "b": 420, "c": "1", "d": 9007199254740993_i64, "e": null, "5": "x",
            "base": {"k": 1}, "more": {"k": 1}});
        assert_eq!(read, [expected]);
    }

    #[test]
    fn fields_know_their_lines() {
        let documents = read(b"a: 1\n---\nspec:\n  x.y/z: 1\n  list:\n  - a\n  - b: 1\n    c: 2\n").unwrap();
        let line = |path| documents[1].line_of(path);
        assert_eq!([line("spec.x.y/z"), line("spec.list[1].c"), line("spec.absent"), line("")], [4, 8, 3, 3]);
    }

    #[test]
    fn bad_input_is_refused_with_its_line() {
        assert_eq!(read(b"a: 1\nb: 2\na: 3\n").unwrap_err().line, 3);
        assert_eq!(read(b"a: 1\nb: \xff\n").unwrap_err().line, 2);
        assert!(read("[".repeat(5000).as_bytes()).is_err());
        let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        for level in 1..12 {
            bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
        }
        assert!(read(bomb.as_bytes()).unwrap_err().message.contains("aliases"));
    }

    #[test]
    fn what_is_written_reads_back() {
        let value =
            json!({"a": ["yes", "0644", "", "1e3", "x\ny", "word ".repeat(60).trim()], "b": {}, "c": [{"d": 1}]});
        assert_eq!(parse_value(&write(&value)).unwrap(), value);
        assert_eq!(write(&json!({"a": [{"b": 1}]})), "a:\n- b: 1\n");
    }
}
