//! The `moose` command.

use std::process::ExitCode;

// Chunks are allocated and freed at a high rate, and this reuses their pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    moose_cli::main(std::env::args_os()).into()
}
