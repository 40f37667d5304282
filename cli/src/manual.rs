//! `gxcl man`: writes the manual pages, from the same text as `--help`.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// Prints the manual page, for `man -l -`.
#[derive(clap::Args)]
pub struct Options {
    /// Write gxcl.1 and a page for each subcommand into this folder instead.
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn main(options: &Options, tool: clap::Command) -> Result<u8> {
    match &options.output {
        Some(folder) => write_pages(tool, folder).with_context(|| format!("cannot write to {}", folder.display()))?,
        None => clap_mangen::Man::new(tool.disable_help_subcommand(true)).render(&mut std::io::stdout())?,
    }
    Ok(0)
}

fn write_pages(tool: clap::Command, folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(tool, folder)
}
