//! Lets the fuzzer reach parsers that are private.

pub fn quantity(text: &str) -> bool {
    crate::quantity::parse(text).is_some()
}
