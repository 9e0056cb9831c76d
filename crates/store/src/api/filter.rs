//! Label and field selectors.

use waveguide_api::resources::{Event, Namespace, Secret};
use waveguide_api::selector::Selector;

use super::route::Call;
use crate::Error;
use crate::memory::Stored;

pub struct Filter {
    labels: Selector,
    /// A JSON pointer, a value, and whether they must be equal.
    fields: Vec<(String, String, bool)>,
    is_selective: bool,
}

impl Filter {
    pub fn of(call: &Call) -> Result<Self, Error> {
        let mut fields = Vec::new();
        for (field, value) in [("/metadata/namespace", &call.key.namespace), ("/metadata/name", &call.key.name)] {
            fields.extend((!value.is_empty()).then(|| (field.into(), value.clone(), true)));
        }
        for term in call.text("fieldSelector").split(',').filter(|term| !term.is_empty()) {
            let split = |operator| term.split_once(operator).map(|(field, value)| (field, value, operator != "!="));
            let parsed = ["!=", "==", "="].into_iter().find_map(split);
            let (field, value, equal) = parsed.ok_or_else(|| Error::bad(format!("write {term:?} as field=value")))?;
            let field = field.trim().replace("involvedObject.", "regarding.");
            let is_known = match field.as_str() {
                "metadata.name" | "metadata.namespace" => true,
                "status.phase" => call.kind.is::<Namespace>(),
                "type" => call.kind.is::<Secret>() || call.kind.is::<Event>(),
                other => call.kind.is::<Event>() && (other == "reason" || other.starts_with("regarding.")),
            };
            if !is_known {
                return Err(Error::bad(format!("{} cannot be selected by the field {field}", call.kind.plural)));
            }
            fields.push((format!("/{}", field.replace('.', "/")), value.into(), equal));
        }
        let is_selective = ["labelSelector", "fieldSelector"].iter().any(|it| !call.text(it).is_empty());
        Ok(Self { labels: Selector::parse(call.text("labelSelector")).map_err(Error::bad)?, fields, is_selective })
    }

    /// Whether it may leave out an object of the namespace that was asked for.
    pub fn is_selective(&self) -> bool {
        self.is_selective
    }

    pub fn passes(&self, stored: &Stored) -> bool {
        let object = std::cell::LazyCell::new(|| stored.value());
        (self.labels == Selector::default() || self.labels.matches(&stored.labels()))
            && self.fields.iter().all(|(pointer, value, equal)| {
                let actual = match pointer.as_str() {
                    "/metadata/name" => &stored.key.name,
                    "/metadata/namespace" => &stored.key.namespace,
                    _ => object.pointer(pointer).and_then(|field| field.as_str()).unwrap_or_default(),
                };
                (actual == value) == *equal
            })
    }
}
