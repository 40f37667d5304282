//! Runs ranks on this host: forwards signals to them, and ends the others when one fails.

use super::address::Rendezvous;
use super::hosts::Assignment;
use super::job_state::JobState;
use super::options::Options;
use super::output::{self, Capture, OutputSettings, ReaderTimeout};
use super::process::{self, Pid};
use super::ranks::{Attachment, Program};
use super::supervisor::{self, Orphans, Supervisor};
use anyhow::Result;
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Instant;

/// Starts the ranks and supervises them to their end. Returns the job's exit status.
pub fn run(options: &Options, program: &Program, assignment: &Assignment, rendezvous: &Rendezvous) -> Result<u8> {
    supervisor::run(Orphans::Kill, |supervisor| {
        let mut capture = options.tag_output.then(|| Capture::new(OutputSettings::of_this_process(true)));
        let attachment = Attachment { input: Stdio::inherit(), capture: capture.as_mut(), has_own_groups: false };
        let running = match program.start_ranks(assignment, rendezvous, attachment, &supervisor.signals) {
            Ok(running) => running,
            Err(failure) => return Ok(failure.report()),
        };
        let copying = capture.map(|capture| capture.start_copying(|stream| move |bytes| stream.write_all(&bytes)));
        let copying = copying.transpose()?;

        // Only this node's ranks count. So under --nodes and --keep-going, the command fails if all of its own crash.
        let mut state = JobState::new(assignment.ranks.len(), options.keep_going);
        let mut reader_timeout = ReaderTimeout::default();
        supervise(running, &mut state, &mut reader_timeout, &supervisor);
        let status = state.failure().map_or(0, |failure| failure.status);
        let failure_to_report = state.failure().filter(|failure| !failure.is_from_closed_pipe());
        let message = failure_to_report.map(|failure| failure.message.clone());

        if let Some(copying) = copying {
            process::kill_descendants_except(|_| false);
            let written = output::wait_until_written(copying.finish(), reader_timeout, |timeout| {
                let signal = supervisor.signals.next(Some(timeout));
                signal.map(|signal| signal.number).or(supervisor.hang_up_if_orphaned())
            });
            if let Err(lost_output) = written {
                return Ok(lost_output.report(status, message));
            }
        }
        if let Some(message) = message {
            output::print_message(&message);
        }
        Ok(status)
    })
}

/// Runs until all ranks have exited or the parent has.
fn supervise(
    mut running: BTreeMap<Pid, usize>,
    state: &mut JobState,
    reader_timeout: &mut ReaderTimeout,
    supervisor: &Supervisor,
) {
    while !supervisor.is_orphaned() {
        while let Some((pid, status)) = process::reap_one() {
            // Any other child is an adopted orphan.
            if let Some(rank) = running.remove(&pid)
                && let Some(notice) = state.record_exit(&format!("rank {rank}"), status)
            {
                output::print_message(&notice);
            }
        }
        if running.is_empty() {
            break;
        }
        if let Some(signal) = state.take_due_signal() {
            signal_ranks(&running, signal, state);
        }
        let timeout = state.deadline().map(|due| due.saturating_duration_since(Instant::now()));
        if let Some(signal) = supervisor.signals.next(timeout) {
            reader_timeout.record_signal(signal.number);
            if !signal.has_reached_group {
                signal_ranks(&running, signal.number, state);
            }
        }
    }
}

fn signal_ranks(running: &BTreeMap<Pid, usize>, signal: libc::c_int, state: &mut JobState) {
    for &pid in running.keys() {
        process::kill(pid, signal);
    }
    state.record_signal(signal);
}
