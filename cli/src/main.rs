//! The `gxcl` program. `lib.rs` has the tool.

use gxcl_cli::Invocation;
use std::process::ExitCode;

fn main() -> ExitCode {
    // Without /proc, the tool can start itself again only if it is on the PATH.
    let program = std::env::current_exe().unwrap_or_else(|_| "gxcl".into());
    let invocation = Invocation { program: vec![program.into()], arguments: std::env::args_os().skip(1).collect() };
    gxcl_cli::main(&invocation).into()
}
