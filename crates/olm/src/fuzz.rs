//! Lets the fuzzer reach parsers that are private.

use std::path::Path;

use crate::registry::{Part, unpack};

pub fn range(text: &str, version: &str) {
    _ = crate::range::Range::parse(text).map(|range| (range.to_string(), version.parse().map(|it| range.holds(&it))));
}

pub fn manifests(folder: &Path) {
    _ = crate::bundle::Manifests::read(folder, folder);
}

pub fn layer(bytes: &[u8], folder: &Path) {
    _ = unpack::Unpacker::new("/configs", folder.join("in"), &Part::Bundle)
        .map(|mut it| it.apply(std::io::Cursor::new(bytes.to_vec())));
}
