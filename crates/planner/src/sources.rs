//! What decisions need from outside the hub's caches: update graphs, and one of TALM's ConfigMaps. The caller fetches
//! what a decision says that it wants, and puts it into the [`crate::Estate`].

use std::collections::BTreeMap;
use std::sync::Arc;

use waveguide_api::{Key, Labels, Time};

use crate::update::Graph;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// One channel of an update service. An empty architecture is not sent.
    Service { upstream: String, channel: String, architecture: String },
    /// A graph under one key of a ConfigMap. An empty key stands for its only one.
    Graph(Key, String),
    /// A ConfigMap's data, which is empty if it does not exist.
    Settings(Key),
}

#[derive(Clone)]
pub enum Content {
    Graph(Arc<Graph>),
    Settings(Labels),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    Unreachable(String),
    /// With the HTTP status.
    Refused(u16),
    Unreadable(String),
}

#[derive(Clone)]
pub struct Fetched {
    /// When it was asked for.
    pub at: Time,
    pub result: Result<Content, Miss>,
}

/// Each with a time that it must be newer than.
pub type Wants = BTreeMap<Source, Time>;

impl Fetched {
    pub fn graph(&self) -> Result<&Graph, Miss> {
        match self.result.as_ref().map_err(Miss::clone)? {
            Content::Graph(graph) => Ok(graph),
            Content::Settings(_) => Err(Miss::Unreadable("it is no graph".into())),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Service { upstream, channel, .. } => write!(f, "the channel {channel} of {}", shown(upstream)),
            Self::Graph(key, _) | Self::Settings(key) => write!(f, "the ConfigMap {key}"),
        }
    }
}

impl std::fmt::Display for Miss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreachable(why) | Self::Unreadable(why) => f.write_str(why),
            Self::Refused(status) => write!(f, "the server answers {status}"),
        }
    }
}

/// A URL without its login and its query, which may hold secrets.
pub fn shown(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let rest = rest.split('?').next().unwrap_or_default();
    format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default()).trim_start_matches("://").into()
}
