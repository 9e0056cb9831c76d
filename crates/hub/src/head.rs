//! Reads the start of an object's JSON and leaves the rest. Both stores put the metadata before a report's bulk.

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use waveguide_api::ObjectMeta;

#[derive(Default)]
pub struct Head {
    /// Of a watch's event.
    pub r#type: String,
    pub metadata: ObjectMeta,
    is_read: bool,
}

impl Head {
    /// Of an object, or of an event that holds one.
    pub fn of(json: &str) -> serde_json::Result<Self> {
        let mut head = Self::default();
        match DeserializeSeed::deserialize(&mut head, &mut serde_json::Deserializer::from_str(json)) {
            Err(error) if !head.is_read => Err(error),
            _ => Ok(head),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Head {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

#[derive(Deserialize)]
struct Metadata(#[serde(deserialize_with = "waveguide_api::meta::read_metadata")] ObjectMeta);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Type,
    Object,
    Metadata,
    #[serde(other)]
    Other,
}

impl<'de> Visitor<'de> for &mut Head {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(field) = fields.next_key()? {
            match field {
                Field::Type if self.r#type.is_empty() => self.r#type = fields.next_value()?,
                Field::Object if !self.r#type.is_empty() => fields.next_value_seed(&mut *self)?,
                Field::Metadata => {
                    (self.metadata, self.is_read) = (fields.next_value::<Metadata>()?.0, true);
                    // Only an error stops the parser.
                    return Err(A::Error::custom(""));
                }
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Err(A::Error::missing_field("metadata"))
    }
}
