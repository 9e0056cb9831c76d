//! Lets the fuzzer reach parsers that are private.

pub fn watch_line(text: &str) {
    _ = crate::head::Head::of(text);
}

pub fn backup(bytes: &[u8], folder: &std::path::Path) {
    _ = crate::upkeep::archive::unpack(bytes, folder);
}
