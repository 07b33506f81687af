//! The `mcp-guard` command.

use mimalloc::sys::{mi_option_arena_max_object_size, mi_option_arena_reserve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator never gives up what it has reserved, and a cap such as `ulimit -d` counts all of that.
/// So it reserves in small steps, and the memory of a large message goes straight back to the system.
const RESERVE_KIB: u16 = 16 << 10;
const LARGEST_KEPT_KIB: u16 = 2 << 10;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mi_option_arena_reserve, RESERVE_KIB.into());
    mimalloc::option_set(mi_option_arena_max_object_size, LARGEST_KEPT_KIB.into());
    tower_mcp_guard::cli::main()
}
