//! What a ManagedClusterView says.

use serde_json::Value;
use waveguide_api::resources::ocm::ManagedClusterView;
use waveguide_api::{Condition, Object, Time};

pub enum Seen {
    /// There is no such view.
    Missing,
    /// With the time at which it was made.
    Unanswered(Time),
    Absent,
    Error(String),
    Found(Value),
}

impl Seen {
    pub fn of(view: Option<&ManagedClusterView>) -> Self {
        let Some(view) = view.filter(|view| !view.is_deleting()) else { return Self::Missing };
        match Condition::find(&view.status.conditions, "Processing") {
            None => Self::Unanswered(view.created()),
            Some(it) if it.is_true() => Self::Found(Value::Object(view.status.result.clone())),
            Some(it) if it.message.ends_with("not found") => Self::Absent,
            Some(it) => Self::Error(format!("the view {} fails: {}", view.name(), it.message)),
        }
    }
}
