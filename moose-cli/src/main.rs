//! The `moose` command.

use moose_cli::allocator;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn main() -> std::process::ExitCode {
    allocator::keep_pages();
    moose_cli::main(std::env::args_os(), allocator::release).into()
}
