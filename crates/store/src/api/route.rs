//! From a URL to the objects that it means.

use std::collections::BTreeMap;

use http::request::Parts;
use http::{StatusCode, header};
use waveguide_api::Key;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::Event;

use crate::Error;

pub struct Call {
    pub kind: &'static Kind,
    /// An empty name means the collection, and an empty namespace all of them.
    pub key: Key,
    pub to_status: bool,
    /// Events in their older shape, which `kubectl describe` asks for.
    pub is_core_event: bool,
    pub wants_table: bool,
    pub content_type: String,
    query: BTreeMap<String, String>,
}

impl Call {
    pub fn parse(head: &Parts) -> Result<Self, Error> {
        let unknown = || {
            let message = "the hub serves only its own kinds; `kubectl api-resources` lists them";
            Error::new(StatusCode::NOT_FOUND, message)
        };
        let segments: Vec<&str> = head.uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return Err(unknown()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, to_status) = match rest {
            [plural] => (*plural, "", false),
            [plural, name] => (*plural, *name, false),
            [plural, name, "status"] => (*plural, *name, true),
            _ => return Err(unknown()),
        };
        let is_core_event = (group, plural) == ("", "events");
        let kind = if is_core_event { Some(Kind::of::<Event>()) } else { Kind::at(group, plural) };
        let fits = |kind: &&Kind| {
            let in_scope =
                if kind.is_namespaced() { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
            kind.version == version && in_scope && (kind.has_status() || !to_status)
        };
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(Self {
            kind: kind.filter(fits).ok_or_else(unknown)?,
            key: Key::new(namespace, name),
            to_status,
            is_core_event,
            wants_table: text(header::ACCEPT).contains("as=Table"),
            content_type: text(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim().into(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        })
    }

    /// Empty if absent.
    pub fn text(&self, parameter: &str) -> &str {
        self.query.get(parameter).map_or("", String::as_str)
    }

    pub fn flag(&self, parameter: &str) -> bool {
        matches!(self.text(parameter), "true" | "1")
    }

    /// `None` if absent or 0.
    pub fn number(&self, parameter: &str) -> Result<Option<u64>, Error> {
        match self.text(parameter) {
            "" | "0" => Ok(None),
            text => text.parse().map(Some).map_err(|_| Error::bad(format!("{parameter} must be a whole number"))),
        }
    }
}
