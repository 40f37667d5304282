//! Watches the ranks of a job: forwards signals to them, and ends the others when one fails.

use super::process::{self, ExitStatus, Pid};
use super::signals::BlockedSignals;
use libc::{SIGHUP, SIGKILL, SIGTERM, c_int};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// After one rank fails, the others get this long to report it before SIGTERM.
const DELAY_BEFORE_SIGTERM: Duration = Duration::from_secs(2);
/// After SIGTERM or SIGHUP, the ranks get this long to exit before SIGKILL.
const DELAY_BEFORE_SIGKILL: Duration = Duration::from_secs(5);

pub struct Supervisor {
    ranks: usize,
    /// The rank of each process that has not been reaped.
    running: BTreeMap<Pid, usize>,
    /// True under `--keep-going`: a failed rank does not end the others.
    keep_going: bool,
    /// How many ranks a signal has ended.
    crashes: usize,
    /// The failure that gives the job its exit status.
    failure: Option<Failure>,
    scheduled_signal: Option<ScheduledSignal>,
    /// True once the ranks have been sent SIGTERM or SIGHUP.
    is_terminating: bool,
}

#[derive(Clone, Copy)]
struct Failure {
    rank: usize,
    status: ExitStatus,
}

/// A signal that the remaining ranks get unless they exit first.
#[derive(Clone, Copy)]
struct ScheduledSignal {
    signal: c_int,
    due: Instant,
}

impl Supervisor {
    /// `pids` holds the process of each rank, in rank order.
    pub fn new(pids: &[Pid], keep_going: bool) -> Self {
        Self {
            ranks: pids.len(),
            running: pids.iter().enumerate().map(|(rank, &pid)| (pid, rank)).collect(),
            keep_going,
            crashes: 0,
            failure: None,
            scheduled_signal: None,
            is_terminating: false,
        }
    }

    /// Runs until all ranks have exited or the parent process `tool` has. Returns the job's exit status.
    pub fn run(mut self, signals: &BlockedSignals, tool: Pid) -> u8 {
        while process::parent_pid() == tool {
            while let Some((pid, status)) = process::reap_one() {
                // Any other child is an adopted orphan.
                if let Some(rank) = self.running.remove(&pid) {
                    self.record_exit(rank, status);
                }
            }
            if self.running.is_empty() {
                break;
            }
            if let Some(signal) = self.wait_for_signal(signals) {
                self.signal_ranks(signal);
            }
        }
        let Some(Failure { rank, status }) = self.failure else { return 0 };
        eprintln!("gxcl: rank {rank} {status}");
        status.shell_status()
    }

    fn record_exit(&mut self, rank: usize, status: ExitStatus) {
        if status == ExitStatus::Code(0) {
            return;
        }
        if status.is_signal() {
            self.crashes += 1;
            if self.keep_going && self.crashes < self.ranks && !self.is_terminating {
                eprintln!("gxcl: rank {rank} {status}; the others go on");
                return;
            }
        }
        if self.is_root_cause(status) {
            self.failure = Some(Failure { rank, status });
            if !self.keep_going && self.scheduled_signal.is_none() {
                self.schedule(SIGTERM, DELAY_BEFORE_SIGTERM);
            }
        }
    }

    /// The first failure is the cause, except that a crash goes before an exit code: peers may notice a crash and exit
    /// before the crashed process can be reaped.
    fn is_root_cause(&self, status: ExitStatus) -> bool {
        match self.failure {
            None => true,
            Some(earlier) => status.is_signal() && !earlier.status.is_signal() && !self.is_terminating,
        }
    }

    fn schedule(&mut self, signal: c_int, delay: Duration) {
        self.scheduled_signal = Some(ScheduledSignal { signal, due: Instant::now() + delay });
    }

    /// Sleeps until something happens. Returns a signal for the ranks, if one has arrived or has fallen due.
    fn wait_for_signal(&mut self, signals: &BlockedSignals) -> Option<c_int> {
        let Some(ScheduledSignal { signal, due }) = self.scheduled_signal else {
            return signals.next_to_forward(None);
        };
        let now = Instant::now();
        if now < due {
            return signals.next_to_forward(Some(due - now));
        }
        self.scheduled_signal = None;
        Some(signal)
    }

    fn signal_ranks(&mut self, signal: c_int) {
        for &pid in self.running.keys() {
            process::kill(pid, signal);
        }
        if matches!(signal, SIGTERM | SIGHUP) && !self.is_terminating {
            self.is_terminating = true;
            self.schedule(SIGKILL, DELAY_BEFORE_SIGKILL);
        }
    }
}
