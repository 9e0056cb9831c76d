//! One program for all targets, as linking takes longer than most of them need. `FUZZ_TARGET` chooses.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    waveguide_fuzz::target(&std::env::var("FUZZ_TARGET").unwrap_or_default())
        .expect("FUZZ_TARGET names a folder of fuzz/seeds")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
