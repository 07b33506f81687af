//! Fuzz targets for the guard's own parsers. `fuzz/run` builds and runs them; see docs/fuzzing.md.
//!
//! The parsers are private to their crate, so their source files are included here by path.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the included files serve more callers than these")]

mod framing;
mod request;
mod rules;

#[path = "../../src/proxy/lines.rs"]
mod lines;

#[path = "../../src/mcp"]
mod mcp {
    pub(crate) mod header;
    pub(crate) mod json;
    mod names;
    pub(crate) mod request;
    pub(crate) mod room;
    pub(crate) mod sse;

    use names::{code, meta, method};
}

#[path = "../../src/policy"]
mod policy {
    pub(crate) mod pattern;
}

use std::sync::LazyLock;

use rules::stand_ins::settings;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("request") => request::read,
    Ok("sse") => framing::events,
    Ok("lines") => framing::lines,
    Ok("path") => |bytes| rules::paths(&String::from_utf8_lossy(bytes)),
    Ok("host") => |bytes| rules::hosts(&String::from_utf8_lossy(bytes)),
    Ok("command") => |bytes| rules::commands(&String::from_utf8_lossy(bytes)),
    _ => panic!("set FUZZ_TARGET to request, sse, lines, path, host or command"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
