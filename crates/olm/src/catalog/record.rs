//! One document of a catalog.

use serde_json::Value;

use super::{Bundle, Entry, Properties};
use crate::property::{list, word};
use crate::range::Range;

pub struct Record {
    /// The file and line.
    pub place: String,
    pub package: String,
    pub content: Content,
}

pub enum Content {
    Package { default_channel: String },
    Channel { name: String, entries: Vec<Entry> },
    Bundle(Box<Bundle>),
    Deprecations(Vec<Deprecation>),
}

pub struct Deprecation {
    pub schema: String,
    pub name: String,
    pub message: String,
}

fn optional(value: &Value, field: &str) -> Result<String, String> {
    if value[field].is_null() || value[field] == "" { Ok(String::new()) } else { word(value, field) }
}

fn each<T>(value: &Value, field: &str, read: impl Fn(&Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    let items = list(value, field)?.iter().enumerate();
    items.map(|(index, item)| read(item).map_err(|why| format!("{field}[{index}].{why}"))).collect()
}

/// The package, and what is said of it. `None` for a schema that is not OLM's. The error starts with the field.
pub fn read(document: &Value) -> Result<Option<(String, Content)>, String> {
    let Some(schema) = document["schema"].as_str() else {
        return Err("schema: is required; if this file is no part of the catalog, name it in .indexignore".into());
    };
    let content = match schema {
        "olm.package" => {
            let content = Content::Package { default_channel: word(document, "defaultChannel")? };
            return Ok(Some((word(document, "name")?, content)));
        }
        "olm.channel" => Content::Channel { name: word(document, "name")?, entries: each(document, "entries", entry)? },
        "olm.bundle" => Content::Bundle(Box::new(bundle(document)?)),
        "olm.deprecations" => Content::Deprecations(each(document, "entries", |entry| {
            let inner = |why| format!("reference.{why}");
            Ok(Deprecation {
                schema: word(&entry["reference"], "schema").map_err(inner)?,
                name: optional(&entry["reference"], "name").map_err(inner)?,
                message: word(entry, "message")?.trim().into(),
            })
        })?),
        _ => return Ok(None),
    };
    Ok(Some((word(document, "package")?, content)))
}

fn entry(value: &Value) -> Result<Entry, String> {
    let range = Some(optional(value, "skipRange")?).filter(|text| !text.is_empty());
    let skips = list(value, "skips")?.iter().map(|name| name.as_str().map(String::from));
    Ok(Entry {
        name: word(value, "name")?,
        replaces: optional(value, "replaces")?,
        skips: skips.collect::<Option<_>>().ok_or("skips: must be a list of names")?,
        skip_range: range.map(|text| Range::parse(&text)).transpose().map_err(|why| format!("skipRange: {why}"))?,
    })
}

fn bundle(document: &Value) -> Result<Bundle, String> {
    let (all, package) = (list(document, "properties")?, word(document, "package")?);
    let values = |kind: &'static str| all.iter().filter(move |it| it["type"] == kind).map(|it| &it["value"]);
    let (properties, image) = (Properties::read(all)?, optional(document, "image")?);
    if properties.package != package {
        return Err(format!("properties: need one of type olm.package whose packageName is {package}"));
    }
    let inline = values("olm.bundle.object").filter(|_| image.is_empty());
    let objects = Vec::from_iter(inline.filter_map(|it| it["data"].as_str().map(String::from)));
    if image.is_empty() && objects.is_empty() {
        return Err("image: is required, unless there are olm.bundle.object properties; add it".into());
    }
    let suggested = values("olm.csv.metadata")
        .find_map(|it| it["annotations"]["operatorframework.io/suggested-namespace"].as_str());
    Ok(Bundle {
        name: word(document, "name")?,
        image,
        properties,
        related_images: list(document, "relatedImages")?
            .iter()
            .filter_map(|it| it["image"].as_str())
            .map(String::from)
            .collect(),
        objects,
        suggested_namespace: suggested.unwrap_or_default().into(),
        deprecation: String::new(),
    })
}
