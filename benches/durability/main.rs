//! The measurements in `docs/durability.md`, for Linux.
//!
//! ```text
//! cargo bench --bench durability -- sizes
//! cargo bench --bench durability -- overload
//! .ci/databases cargo bench --bench durability -- replicas
//! ```

mod overload;
mod replicas;
#[path = "../../tests/it/rig/mod.rs"]
#[allow(unused_imports, reason = "the tests use the rest")]
mod rig;
mod sizes;

#[path = "../../tests/it/databases"]
#[allow(dead_code, reason = "the tests use the rest")]
mod databases {
    pub(crate) mod fleet;
    mod scratch;

    pub(crate) use self::scratch::*;
}

use std::fmt::Display;
use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Measurement {
    /// What a call costs as it grows
    Sizes,
    /// Calls a second through one and three replicas
    Replicas,
    /// One agent's calls while another agent and an upstream do their worst
    Overload(overload::Options),
    /// The `command` upstream that `overload` has the guard launch
    #[command(hide = true)]
    Child,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().filter(|argument| argument != "--bench"));
    match (arguments.len() > 1).then(|| Measurement::parse_from(arguments)) {
        Some(Measurement::Sizes) => sizes::measure().await,
        Some(Measurement::Replicas) => replicas::measure().await,
        Some(Measurement::Overload(options)) => return overload::measure(options).await,
        Some(Measurement::Child) => drop(overload::upstream::be_child()),
        None => println!("name a measurement: sizes, replicas or overload"),
    }
    ExitCode::SUCCESS
}

/// The CPU time that a process's threads have had.
fn cpu_of(process: impl Display) -> Duration {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(stats.filter_map(|stats| stats.split(' ').next()?.parse::<u64>().ok()).sum())
}
