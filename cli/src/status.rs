//! `gxcl status`: asks a process of a running job for its status report.

use crate::run::process::{Pid, children_of};
use anyhow::{Result, bail};
use std::collections::VecDeque;
use std::io::Write;

/// Shows what every rank of a running job is doing.
///
/// For each communicator of the process: the call that each rank is in, since when, whom it waits for, and its last
/// few calls. The process must be the same user's.
#[derive(clap::Args)]
pub struct Options {
    /// The process of any rank, or of the launcher that started it.
    pub pid: u32,
}

/// Prints the first report that the process or a descendant gives, searching breadth first.
pub fn main(&Options { pid }: &Options) -> Result<u8> {
    let mut candidates = VecDeque::from([pid]);
    let mut first_error = None;
    let mut any_uses_gxcl = false;
    while let Some(candidate) = candidates.pop_front() {
        match gxcl::host::status_of(candidate) {
            Ok(Some(report)) if !report.is_empty() => {
                // A closed pipe means that the reader has had enough.
                let _ = write!(std::io::stdout(), "process {candidate}\n{report}");
                return Ok(0);
            }
            Ok(Some(_empty_report)) => any_uses_gxcl = true,
            Ok(None) => {}
            Err(error) if candidate == pid => return Err(error.into()),
            Err(error) => first_error = first_error.or(Some(error)),
        }
        for child in children_of(candidate as Pid) {
            candidates.push_back(child as u32);
        }
    }
    match first_error {
        Some(error) => Err(error.into()),
        None if any_uses_gxcl => bail!("process {pid} has no communicator at present"),
        None => bail!("neither process {pid} nor a descendant uses gxcl; give the process of a rank"),
    }
}
