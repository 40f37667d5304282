//! Runs a subcommand of `gxcl trace`, and gives the exit statuses of diff(1).

use super::file::Verdict;
use super::{check, diff, export, show};
use crate::failure;
use crate::output::UntilClosed;
use anyhow::Result;
use std::io::{BufWriter, Write};

/// Shows, compares, checks and exports MTRC traces, such as those of GXCL_TRACE=DIR.
///
/// The exit status is 1 for a difference, and 2 for a trace that cannot be read.
#[derive(clap::Subcommand)]
pub enum Command {
    Show(show::Options),
    Diff(diff::Options),
    Check(check::Options),
    Export(export::Options),
}

pub fn main(command: &Command) -> Result<u8> {
    match run(command) {
        Ok(Verdict::Right) => Ok(0),
        Ok(Verdict::Wrong) => Ok(1),
        Err(error) if failure::is_broken_pipe(&error) => Ok(0),
        Err(error) => {
            failure::report(&error);
            Ok(2)
        }
    }
}

fn run(command: &Command) -> Result<Verdict> {
    // A listing stops when its reader has gone. The others go on to their verdict.
    let is_listing = matches!(command, Command::Show(_));
    let stdout: Box<dyn Write> = if is_listing { Box::new(std::io::stdout().lock()) } else { Box::new(UntilClosed) };
    let mut out = BufWriter::new(stdout);
    let verdict = match command {
        Command::Show(options) => show::main(options, &mut out),
        Command::Diff(options) => diff::main(options, &mut out),
        Command::Check(options) => check::main(options, &mut out),
        Command::Export(options) => export::main(options),
    };
    out.flush()?;
    verdict
}
