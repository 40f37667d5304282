//! `gxcl status`.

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

pub fn main(&Options { pid }: &Options) -> Result<u8> {
    let (mut candidates, mut failure, mut uses_gxcl) = (VecDeque::from([pid]), None, false);
    while let Some(candidate) = candidates.pop_front() {
        match gxcl::host::status_of(candidate) {
            Ok(Some(text)) if !text.is_empty() => {
                // A closed pipe means that the reader has had enough.
                let _ = write!(std::io::stdout(), "process {candidate}\n{text}");
                return Ok(0);
            }
            Ok(text) => uses_gxcl |= text.is_some(),
            Err(cause) if candidate == pid => return Err(cause.into()),
            Err(cause) => failure = failure.or(Some(cause)),
        }
        candidates.extend(children_of(candidate as Pid).into_iter().map(|child| child as u32));
    }
    match failure {
        Some(failure) => Err(failure.into()),
        None if uses_gxcl => bail!("process {pid} has no communicator at present"),
        None => bail!("neither process {pid} nor a descendant uses gxcl; give the process of a rank"),
    }
}
