//! Follows a server's reply through the layer and the stdio front, to what a client reads. See docs/fuzzing.md.
//!
//! It is a program of its own because it links the whole crate, whose coverage counters would slow the other targets.

#![no_main]

mod exchange;
mod leaks;

use std::sync::LazyLock;

use exchange::{Case, Rig};

static RIG: LazyLock<Rig> = LazyLock::new(Rig::new);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(case) = Case::read(input) {
        leaks::assert_none(&RIG.run(&case), case.lists_tools());
    }
});
