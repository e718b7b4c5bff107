//! The `moose` command.

mod allocator;

fn main() -> std::process::ExitCode {
    allocator::keep_pages();
    moose_cli::main(std::env::args_os()).into()
}
