//! How far an object is taken apart for a write.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{Assignment, Event, Ledger, TargetReport};

const HEAD: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    /// Each field outside the head is a string that holds its JSON. The rules of a write only compare those fields.
    Shallow,
}

impl Form {
    /// For what the hub sends. Statuses and these kinds are most of its writes, and hold no free-form value.
    pub fn for_hub(kind: &Kind, to_status: bool) -> Self {
        if to_status
            || kind.is::<TargetReport>()
            || kind.is::<Assignment>()
            || kind.is::<Ledger>()
            || kind.is::<Event>()
        {
            Self::Shallow
        } else {
            Self::Whole
        }
    }

    pub fn read(self, json: &[u8]) -> serde_json::Result<Value> {
        if self == Self::Whole {
            return serde_json::from_slice(json);
        }
        let field = |(name, text): (String, &RawValue)| match HEAD.contains(&name.as_str()) {
            true => Ok((name, serde_json::from_str(text.get())?)),
            false => Ok((name, Value::from(text.get()))),
        };
        serde_json::from_slice::<BTreeMap<_, _>>(json)?.into_iter().map(field).collect()
    }

    pub fn write(self, object: &Value) -> Vec<u8> {
        let (Self::Shallow, Some(fields)) = (self, object.as_object()) else {
            return serde_json::to_vec(object).unwrap_or_default();
        };
        let mut json =
            Vec::with_capacity(2048 + fields.values().filter_map(Value::as_str).map(str::len).sum::<usize>());
        for (name, value) in fields {
            json.push(if json.is_empty() { b'{' } else { b',' });
            _ = serde_json::to_writer(&mut json, name);
            json.push(b':');
            match value.as_str().filter(|_| !HEAD.contains(&name.as_str())) {
                Some(text) => json.extend(text.as_bytes()),
                None => _ = serde_json::to_writer(&mut json, value),
            }
        }
        json.push(b'}');
        json
    }
}
