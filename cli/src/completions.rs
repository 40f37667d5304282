//! `gxcl completions`: writes the script with which a shell completes the tool's subcommands and options.

use anyhow::Result;
use std::io::Write;

/// Prints a script that makes a shell complete gxcl's subcommands and options.
#[derive(clap::Args)]
pub struct Options {
    shell: clap_complete::Shell,
}

pub fn main(options: &Options, mut tool: clap::Command) -> Result<u8> {
    // The generator would panic at a failed write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut tool, "gxcl", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(0)
}
