//! A file-based catalog that has been checked.

mod assemble;
mod folder;
mod graph;
mod record;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

use semver::Version;

pub use crate::property::Properties;
use crate::range::Range;
pub use folder::read;

#[derive(Debug, Default)]
pub struct Catalog {
    pub packages: BTreeMap<String, Package>,
}

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    pub default_channel: String,
    pub channels: BTreeMap<String, Channel>,
    pub bundles: BTreeMap<String, Bundle>,
    /// Empty unless it is deprecated, as on a channel and a bundle.
    pub deprecation: String,
}

#[derive(Debug, Default)]
pub struct Channel {
    pub name: String,
    /// The head, then what each replaces in turn, without those that any entry skips. Never empty.
    pub order: Vec<Entry>,
    /// The rest, which only `startingCSV` can name.
    pub skipped: Vec<Entry>,
    pub deprecation: String,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: String,
    pub replaces: String,
    pub skips: Vec<String>,
    pub skip_range: Option<Range>,
}

#[derive(Debug, Default)]
pub struct Bundle {
    /// The name of its CSV.
    pub name: String,
    pub image: String,
    pub properties: Properties,
    /// The images that its operator runs. They are kept only for the heads of channels.
    pub related_images: Vec<String>,
    /// Its manifests in base64, if it has no image.
    pub objects: Vec<String>,
    /// Where its authors would have it installed.
    pub suggested_namespace: String,
    pub deprecation: String,
}

impl Package {
    /// The one of that name, or with none all of them: the default first, the rest by name.
    pub fn channels<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Channel> {
        let first = if name.is_empty() { &self.default_channel } else { name };
        let rest = self.channels.values().filter(move |channel| name.is_empty() && channel.name != first);
        self.channels.get(first).into_iter().chain(rest)
    }

    /// The newest bundle of the default channel.
    pub fn head(&self) -> &Bundle {
        &self.bundles[self.channels[&self.default_channel].head()]
    }
}

impl Channel {
    pub fn head(&self) -> &str {
        &self.order[0].name
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.order.iter().chain(&self.skipped)
    }

    /// Where one hop can lead from an installed CSV, best first. A careless `skipRange` cannot lead away from the head.
    pub fn successors<'a>(&'a self, csv: &'a str, version: Option<&'a Version>) -> impl Iterator<Item = &'a Entry> {
        self.order.iter().take_while(move |entry| entry.name != csv).filter(move |entry| {
            entry.replaces == csv
                || entry.skips.iter().any(|skipped| skipped == csv)
                || entry.skip_range.as_ref().zip(version).is_some_and(|(range, version)| range.holds(version))
        })
    }
}
