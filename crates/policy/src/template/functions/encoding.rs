//! Base64, JSON, YAML, digests and random text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;
use sha2::Digest;
use waveguide_api::yaml;

use super::super::value::{Outcome, Value, fits};
use super::{Call, Function, yields};

const ALPHANUMERIC: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub const ALL: &[Function] = &[
    ("base64enc b64enc", 1, 1, |c| yields(STANDARD.encode(c.text(0)?))),
    ("base64dec b64dec", 1, 1, |c| yields(decode(c.text(0)?))),
    ("toJson toJSON", 1, 1, |c| yields(html_safe(&c.heap.export(c.any(0))?.to_string()))),
    ("toRawJson toRawJSON", 1, 1, |c| yields(c.heap.export(c.any(0))?.to_string())),
    ("toPrettyJson toPrettyJSON", 1, 1, |c| yields(html_safe(&format!("{:#}", laid_out(c)?)))),
    ("toYaml toYAML", 1, 1, |c| yields(yaml::write(&laid_out(c)?).trim_end_matches('\n'))),
    ("fromJson", 1, 1, |c| from_json(c).or(Ok(Value::Nil))),
    ("mustFromJson fromJSON", 1, 1, from_json),
    ("fromYaml fromYAML", 1, 1, |c| {
        let text = c.text(0)?;
        c.heap.spend(200 + text.len())?;
        c.heap.import(&yaml::parse_value(text).map_err(|error| format!("line {} is not YAML", error.line))?)
    }),
    ("sha1sum", 1, 1, |c| yields(format!("{:x}", sha1::Sha1::digest(c.text(0)?)))),
    ("sha256sum", 1, 1, |c| yields(waveguide_api::digest(c.text(0)?))),
    ("sha512sum", 1, 1, |c| yields(format!("{:x}", sha2::Sha512::digest(c.text(0)?)))),
    ("randAlphaNum", 1, 1, |c| yields(random(c, c.count(0)?, ALPHANUMERIC)?)),
    ("randAlpha", 1, 1, |c| yields(random(c, c.count(0)?, &ALPHANUMERIC[10..])?)),
    ("randNumeric", 1, 1, |c| yields(random(c, c.count(0)?, &ALPHANUMERIC[..10])?)),
    ("uuidv4", 0, 0, |c| {
        let (hex, variant) = (random(c, 30, "0123456789abcdef")?, random(c, 1, "89ab")?);
        yields(format!("{}-{}-4{}-{variant}{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..]))
    }),
];

/// Bad input gives Go's error as the result.
fn decode(text: &str) -> String {
    match STANDARD.decode(text.replace(['\r', '\n'], "")) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
        Err(base64::DecodeError::InvalidByte(at, _)) => format!("illegal base64 data at input byte {at}"),
        Err(_) => format!("illegal base64 data at input byte {}", text.len() / 4 * 4),
    }
}

/// Go escapes these in JSON.
fn html_safe(json: &str) -> String {
    json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

/// The argument, if it still fits once each of its lines is indented.
fn laid_out(c: &mut Call) -> Outcome<Json> {
    fn size(json: &Json, indent: usize) -> usize {
        indent
            + match json {
                Json::String(text) => text.len() + indent * text.matches('\n').count(),
                Json::Array(items) => items.iter().map(|item| size(item, indent + 2)).sum(),
                Json::Object(fields) => fields.values().map(|field| size(field, indent + 2)).sum(),
                _ => 0,
            }
    }
    let json = c.heap.export(c.any(0))?;
    fits(size(&json, 0)).map(|()| json)
}

fn from_json(c: &mut Call) -> Outcome {
    let json = serde_json::from_str::<Json>(c.text(0)?);
    c.heap.import(
        &json.map_err(|error| format!("the text is not JSON from line {}, column {}", error.line(), error.column()))?,
    )
}

fn random(c: &mut Call, length: usize, alphabet: &str) -> Outcome<String> {
    c.heap.spend(length.saturating_add(20))?;
    c.heap.trace.is_volatile = true;
    let mut bytes = vec![0; 4 * length];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    let pick = |word: &[u8; 4]| char::from(alphabet.as_bytes()[u32::from_le_bytes(*word) as usize % alphabet.len()]);
    Ok(bytes.as_chunks().0.iter().map(pick).collect())
}
