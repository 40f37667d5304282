//! Runs a subcommand of `gxcl trace`, and gives the exit statuses of diff(1).

use super::file::Verdict;
use super::{check, diff, show};
use crate::failure;
use anyhow::Result;
use std::io::{BufWriter, Write};

/// Shows, compares and checks MTRC traces, such as those of GXCL_TRACE=DIR.
///
/// The exit status is 1 for a difference, and 2 for a trace that cannot be read.
#[derive(clap::Subcommand)]
pub enum Command {
    Show(show::Options),
    Diff(diff::Options),
    Check(check::Options),
}

pub fn main(command: &Command) -> Result<u8> {
    match run(command) {
        Ok(Verdict::Right) => Ok(0),
        Ok(Verdict::Wrong) => Ok(1),
        Err(error) => {
            failure::report(&error);
            Ok(2)
        }
    }
}

fn run(command: &Command) -> Result<Verdict> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let verdict = match command {
        Command::Show(options) => show::main(options, &mut out),
        Command::Diff(options) => diff::main(options, &mut out),
        Command::Check(options) => check::main(options, &mut out),
    };
    out.flush()?;
    verdict
}
