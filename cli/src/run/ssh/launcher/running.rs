//! Watches the ranks on all hosts: forwards signals to them, and ends the others when one fails.

use super::outcome::Outcome;
use super::sessions::{Event, Sessions};
use crate::run::job_state::JobState;
use crate::run::output::LostOutput;
use crate::run::signals;
use crate::run::ssh::protocol::{FromAgent, ToAgent};
use libc::{SIGKILL, SIGTSTP, c_int};

struct RunningJob<'a, 'hosts> {
    sessions: &'a mut Sessions<'hosts>,
    state: JobState,
    /// This has the number of running ranks for each host, or `None` once the host has finished or is lost.
    running: Vec<Option<usize>>,
}

/// Runs until every session has ended, or until there is no point in waiting for that.
pub fn supervise(sessions: &mut Sessions, keep_going: bool) -> Outcome {
    sessions.start_input();
    let mut job = RunningJob {
        state: JobState::new(sessions.hosts[0].assignment.world_size, keep_going),
        running: sessions.hosts.iter().map(|host| Some(host.assignment.ranks.len())).collect(),
        sessions,
    };
    // The start-up does not pass on a Ctrl-Z that comes while the ranks are being started.
    if job.sessions.is_suspended() {
        job.signal_ranks(SIGTSTP);
    }
    let mut lost_output = None;
    while !job.sessions.are_all_closed() && lost_output.is_none() {
        if let Some(event) = job.sessions.next_event(job.state.deadline())
            && let Err(outcome) = job.handle(event)
        {
            return outcome;
        }
        if let Some(signal) = job.state.take_due_signal() {
            job.signal_ranks(signal);
        }
        lost_output = job.check_reader().err();
    }
    let outcome = match job.state.failure() {
        Some(failure) if failure.is_from_closed_pipe() => Outcome::silent(failure.status),
        Some(failure) => Outcome::failure(failure.status, failure.message.clone()),
        None => Outcome::silent(0),
    };
    Outcome { lost_output, ..outcome }
}

impl RunningJob<'_, '_> {
    /// An error ends the job at once.
    fn handle(&mut self, event: Event) -> Result<(), Outcome> {
        let hosts = self.sessions.hosts;
        let mut notice = None;
        match event {
            Event::Message { host, message: FromAgent::Exited { rank, status } } => {
                if let Some(running) = &mut self.running[host] {
                    *running -= 1;
                }
                notice = self.state.record_exit(&format!("rank {rank} on host {}", hosts[host].destination), status);
            }
            Event::Message { host, message: FromAgent::Finished } => {
                self.running[host] = None;
                self.sessions.close(host);
            }
            Event::Message { host, message: FromAgent::Failed(failure) } => {
                return Err(Outcome::of_host(&hosts[host], failure.status, &failure.message));
            }
            Event::Ended { host, reason } => {
                if let Some(ranks) = self.running[host].take() {
                    let message = format!("lost host {}: {reason}", hosts[host].destination);
                    notice = self.state.record_lost_host(message, ranks);
                }
            }
            Event::Signal(signal) => self.signal_ranks(signal),
            Event::ParentKilled => return Err(Outcome::silent(1)),
            Event::Connected { .. } | Event::Message { .. } => {}
        }
        if let Some(notice) = notice {
            self.sessions.console.print_message(&notice);
        }
        if self.running.iter().flatten().all(|&ranks| ranks == 0) {
            self.sessions.reader_timeout.record_end_of_ranks();
        }
        Ok(())
    }

    fn signal_ranks(&mut self, signal: c_int) {
        for host in 0..self.sessions.hosts.len() {
            self.sessions.send(host, ToAgent::Signal(signal));
        }
        self.state.record_signal(signal);
        if signals::asks_to_end(signal) || signal == SIGKILL {
            self.sessions.shorten_silence_limit();
        }
    }

    /// Fails if the user has asked for the end, and a host still has output that the reader has not taken in time.
    fn check_reader(&self) -> Result<(), LostOutput> {
        let has_all_output_arrived = self.running.iter().all(Option::is_none);
        if has_all_output_arrived { Ok(()) } else { self.sessions.reader_timeout.check() }
    }
}
