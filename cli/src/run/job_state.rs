//! Decides from the ranks' exits whether a job has failed, and when the other ranks are ended.

use super::process::ExitStatus;
use crate::output::has_reader_gone;
use libc::{SIGHUP, SIGKILL, SIGPIPE, SIGTERM, c_int};
use std::time::{Duration, Instant};

/// After one rank fails, the others get this long to report it before SIGTERM.
const DELAY_BEFORE_SIGTERM: Duration = Duration::from_secs(2);
/// After SIGTERM or SIGHUP, the ranks get this long to exit before SIGKILL.
const DELAY_BEFORE_SIGKILL: Duration = Duration::from_secs(5);

pub struct JobState {
    ranks: usize,
    /// True under `--keep-going`: a failed rank does not end the others.
    keep_going: bool,
    /// How many ranks have crashed, which is to be ended by a signal or lost with their host.
    crashes: usize,
    failure: Option<Failure>,
    scheduled_signal: Option<ScheduledSignal>,
    /// True once the ranks have been sent SIGTERM or SIGHUP.
    is_terminating: bool,
}

/// The failure that gives the job its exit status.
pub struct Failure {
    pub message: String,
    pub status: u8,
    is_crash: bool,
}

impl Failure {
    /// True if a rank has only written to the job's output after its reader had gone, which needs no message.
    pub fn is_from_closed_pipe(&self) -> bool {
        self.status == ExitStatus::Signal(SIGPIPE).shell_status() && has_reader_gone()
    }
}

/// A signal that the remaining ranks get unless they exit first.
#[derive(Clone, Copy)]
struct ScheduledSignal {
    signal: c_int,
    due: Instant,
}

impl JobState {
    pub fn new(ranks: usize, keep_going: bool) -> Self {
        Self { ranks, keep_going, crashes: 0, failure: None, scheduled_signal: None, is_terminating: false }
    }

    /// Records that a rank has ended. `name` is such as "rank 3". Returns a notice if the job goes on after a crash.
    pub fn record_exit(&mut self, name: &str, status: ExitStatus) -> Option<String> {
        if status == ExitStatus::Code(0) {
            return None;
        }
        let message = format!("{name} {status}");
        self.record(Failure { message, status: status.shell_status(), is_crash: status.is_signal() }, 1)
    }

    /// Records that a host was lost while it had so many ranks. Returns a notice if the job goes on.
    pub fn record_lost_host(&mut self, message: String, ranks: usize) -> Option<String> {
        // A SIGTERM to the whole process group ends ssh too, and that signal is then the cause.
        let status = if self.is_terminating { ExitStatus::Signal(SIGTERM).shell_status() } else { 1 };
        self.record(Failure { message, status, is_crash: true }, ranks)
    }

    fn record(&mut self, failure: Failure, ranks: usize) -> Option<String> {
        if failure.is_crash {
            self.crashes += ranks;
            if self.keep_going && self.crashes < self.ranks && !self.is_terminating {
                return Some(format!("{}; the others go on", failure.message));
            }
        }
        if self.is_root_cause(&failure) {
            self.failure = Some(failure);
            if !self.keep_going && self.scheduled_signal.is_none() {
                self.schedule(SIGTERM, DELAY_BEFORE_SIGTERM);
            }
        }
        None
    }

    /// The first failure is the cause, except that a crash goes before an exit code: peers may notice a crash and exit
    /// before the crashed process can be reaped.
    fn is_root_cause(&self, failure: &Failure) -> bool {
        match &self.failure {
            None => true,
            Some(earlier) => failure.is_crash && !earlier.is_crash && !self.is_terminating,
        }
    }

    /// Records that the ranks have been sent a signal.
    pub fn record_signal(&mut self, signal: c_int) {
        if matches!(signal, SIGTERM | SIGHUP) && !self.is_terminating {
            self.is_terminating = true;
            self.schedule(SIGKILL, DELAY_BEFORE_SIGKILL);
        }
    }

    fn schedule(&mut self, signal: c_int, delay: Duration) {
        self.scheduled_signal = Some(ScheduledSignal { signal, due: Instant::now() + delay });
    }

    /// When [`Self::take_due_signal`] will next have a signal.
    pub fn deadline(&self) -> Option<Instant> {
        self.scheduled_signal.map(|scheduled| scheduled.due)
    }

    /// Returns a signal that the caller must now send to the ranks.
    pub fn take_due_signal(&mut self) -> Option<c_int> {
        let scheduled = self.scheduled_signal.take_if(|scheduled| scheduled.due <= Instant::now())?;
        Some(scheduled.signal)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }
}
