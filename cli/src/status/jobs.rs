//! Finds the processes that use gxcl: below a given one, or among all of this user's.

use crate::run::process::{Pid, children_of};
use anyhow::{Context, Result, bail};
use gxcl::host::{CommunicatorStatus, ProcessStatus, process_status, uses_gxcl};
use std::collections::{BTreeSet, VecDeque};
use std::os::unix::fs::MetadataExt;

/// The processes of this host that have communicators in common.
pub struct Job {
    pub pids: Vec<u32>,
    /// The command line of the first process.
    pub command: String,
    pub communicators: Vec<CommunicatorStatus>,
    /// Why the process could not be asked.
    pub failure: Option<String>,
}

impl Job {
    /// The size of the job's largest communicator.
    pub fn ranks(&self) -> usize {
        self.communicators.iter().map(|communicator| communicator.ranks.len()).max().unwrap_or(0)
    }

    pub fn hosts(&self) -> BTreeSet<&str> {
        let ranks = self.communicators.iter().flat_map(|communicator| &communicator.ranks);
        ranks.map(|rank| rank.host.as_str()).collect()
    }

    fn has(&self, communicator: &CommunicatorStatus) -> bool {
        self.communicators.iter().any(|own| own.id == communicator.id)
    }

    fn absorb(&mut self, mut other: Self) {
        other.communicators.retain(|communicator| !self.has(communicator));
        self.communicators.append(&mut other.communicators);
        self.pids.append(&mut other.pids);
    }
}

/// Whether the process has a communicator, or an init under way.
pub fn has_communicator_or_init(status: &ProcessStatus) -> bool {
    !status.communicators.is_empty() || !status.notes.is_empty()
}

/// Returns the first answer of the process or a descendant, searching breadth first.
pub fn ask_process_or_descendant(pid: u32) -> Result<(u32, ProcessStatus)> {
    let mut candidates = VecDeque::from([pid]);
    let mut first_error = None;
    let mut any_uses_gxcl = false;
    while let Some(candidate) = candidates.pop_front() {
        match process_status(candidate) {
            Ok(Some(status)) if has_communicator_or_init(&status) => return Ok((candidate, status)),
            Ok(Some(_empty_status)) => any_uses_gxcl = true,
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

/// Asks each of the user's processes that use gxcl.
pub fn of_user() -> Result<Vec<Job>> {
    let user = rustix::process::geteuid().as_raw();
    let entries = std::fs::read_dir("/proc").context("cannot list the processes")?.flatten();
    let own_entries = entries.filter(|entry| entry.metadata().is_ok_and(|metadata| metadata.uid() == user));
    let pids = own_entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&pid| uses_gxcl(pid));
    // A process that is stopped takes seconds to give up on, so all are asked at once.
    let processes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = pids.map(|pid| scope.spawn(move || ask(pid))).collect();
        threads.into_iter().filter_map(|thread| thread.join().expect("a query does not panic")).collect()
    });

    let mut jobs: Vec<Job> = Vec::new();
    for process in processes {
        let shares_communicator =
            |job: &mut Job| process.communicators.iter().any(|communicator| job.has(communicator));
        let mut related: Vec<_> = jobs.extract_if(.., shares_communicator).collect();
        related.push(process);
        let mut job = related.remove(0);
        for other in related {
            job.absorb(other);
        }
        jobs.push(job);
    }
    jobs.sort_by_key(|job| job.pids[0]);
    Ok(jobs)
}

/// Returns the process as a job of its own, unless it has nothing to tell.
fn ask(pid: u32) -> Option<Job> {
    let (communicators, failure) = match process_status(pid) {
        Ok(status) => (status.filter(has_communicator_or_init)?.communicators, None),
        Err(failure) => (Vec::new(), Some(failure.to_string())),
    };
    let arguments = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let command = String::from_utf8_lossy(&arguments).replace('\0', " ").trim_end().to_owned();
    Some(Job { pids: vec![pid], command, communicators, failure })
}
