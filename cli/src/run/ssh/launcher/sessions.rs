//! The sessions to all hosts, as one sequence of events. It deals with output, heartbeats and the end of ssh itself.

use super::console::{self, Console};
use super::outcome::Outcome;
use super::remote_command::RemoteCommand;
use super::session::{Phase, Report, Session};
use super::step::{PendingStep, Step};
use crate::run::hosts::Host;
use crate::run::output::{self, OutputSettings, ReaderTimeout};
use crate::run::ssh::connection::{Acknowledgements, Frame, Silence};
use crate::run::ssh::protocol::{FromAgent, NO_VERSION, ToAgent, VERSION};
use crate::run::supervisor::Supervisor;
use crate::run::{process, terminal};
use anyhow::Result;
use libc::{SIGCONT, SIGKILL, SIGTSTP, c_int};
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// After a signal that should end the ranks, a host that is silent for this long is no longer waited for.
const SILENCE_LIMIT_WHEN_ENDING: Duration = Duration::from_secs(5);
/// After Ctrl-Z, the parent gets this long to stop.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

/// `None` is no limit.
#[derive(Clone, Copy)]
pub struct Limits {
    /// This limits each step of a host's start-up, from the login to the start of the ranks.
    pub step: Option<Duration>,
    /// This limits the time between two frames.
    pub silence: Option<Duration>,
}

/// A host is named by its index in `--hosts`.
pub enum Event {
    /// The host's agent has greeted, with the right version.
    Connected {
        host: usize,
    },
    Message {
        host: usize,
        message: FromAgent,
    },
    /// The host's session is over, whether or not it should be.
    Ended {
        host: usize,
        reason: String,
    },
    Signal(c_int),
    /// The process that the user has started has been killed.
    ParentKilled,
}

/// What the other threads tell the main one.
enum Notification {
    Report {
        host: usize,
        report: Report,
    },
    Signal(c_int),
    /// A child or the parent may have exited.
    Wake,
}

pub struct Sessions<'a> {
    pub hosts: &'a [Host],
    pub console: Console,
    pub reader_timeout: ReaderTimeout,
    supervisor: Supervisor,
    /// This is the time of the Ctrl-Z, until the job is continued.
    suspended_at: Option<Instant>,
    /// The sessions are opened in the order of the hosts.
    opened: Vec<Session>,
    remote_command: RemoteCommand,
    limits: Limits,
    /// The short limit on silence holds until this time. A program may survive Ctrl-C, and then needs the usual one again.
    short_limit_until: Option<Instant>,
    notifier: mpsc::Sender<Notification>,
    notifications: mpsc::Receiver<Notification>,
    input_acknowledgements: Option<Acknowledgements>,
}

impl<'a> Sessions<'a> {
    pub fn new(
        hosts: &'a [Host],
        remote_command: RemoteCommand,
        limits: Limits,
        output_settings: OutputSettings,
        supervisor: Supervisor,
    ) -> Self {
        let (notifier, notifications) = mpsc::channel();
        let signal_notifier = notifier.clone();
        thread::spawn(move || {
            loop {
                let signal = supervisor.signals.next(None);
                let _ = signal_notifier
                    .send(signal.map_or(Notification::Wake, |signal| Notification::Signal(signal.number)));
            }
        });
        Self {
            hosts,
            console: Console::new(output_settings),
            supervisor,
            opened: Vec::new(),
            remote_command,
            limits,
            short_limit_until: None,
            notifier,
            notifications,
            input_acknowledgements: None,
            reader_timeout: ReaderTimeout::default(),
            suspended_at: None,
        }
    }

    pub fn opened_count(&self) -> usize {
        self.opened.len()
    }

    /// Starts ssh for the first host that has no session yet.
    pub fn open_next(&mut self) -> Result<()> {
        let host = self.opened.len();
        let notifier = self.notifier.clone();
        let report = move |report| _ = notifier.send(Notification::Report { host, report });
        let destination = &self.hosts[host].destination;
        self.opened.push(Session::open(&self.remote_command, destination, &self.supervisor.signals, report)?);
        Ok(())
    }

    pub fn send(&mut self, host: usize, message: ToAgent) {
        let session = &mut self.opened[host];
        if session.phase == Phase::Connected
            && let Some(step) = Step::begun_by(&message)
        {
            session.pending = Some(PendingStep::new(step));
        }
        session.agent.send(message);
    }

    /// True from Ctrl-Z until the job is continued. This process runs on meanwhile, to keep the sessions alive.
    pub fn is_suspended(&self) -> bool {
        self.suspended_at.is_some()
    }

    pub fn close(&mut self, host: usize) {
        self.opened[host].close();
    }

    pub fn are_all_closed(&self) -> bool {
        self.opened.iter().all(|session| session.phase == Phase::Closed)
    }

    /// Keeps a host that has been cut off from holding up the end of the job.
    pub fn shorten_silence_limit(&mut self) {
        self.short_limit_until = Some(Instant::now() + 2 * SILENCE_LIMIT_WHEN_ENDING);
    }

    /// Starts sending standard input to rank 0. Until now, ssh may have needed the terminal.
    pub fn start_input(&mut self) {
        self.input_acknowledgements = Some(console::start_reading_input(self.opened[0].agent.clone()));
    }

    /// Waits for an event. It may return `None` at any time, and does so at the deadline at the latest.
    pub fn next_event(&mut self, deadline: Option<Instant>) -> Option<Event> {
        if let Some(ended) = self.check_sessions() {
            return Some(ended);
        }
        if self.is_parent_awake_after_ctrl_z() {
            return Some(self.handle_signal(SIGCONT));
        }
        self.interrupt_prompts_in_background();
        self.report_slow_steps();
        let until_deadline = deadline.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match self.notifications.recv_timeout(until_deadline.min(Silence::CHECK_INTERVAL)).ok()? {
            Notification::Report { host, report } => self.handle_report(host, report),
            Notification::Signal(signal) => Some(self.handle_signal(signal)),
            Notification::Wake => {
                while let Some((pid, status)) = process::reap_one() {
                    for session in &mut self.opened {
                        session.record_exit(pid, status);
                    }
                }
                self.supervisor.is_orphaned().then_some(Event::ParentKilled)
            }
        }
    }

    fn handle_signal(&mut self, signal: c_int) -> Event {
        self.reader_timeout.record_signal(signal);
        if signal == SIGTSTP {
            self.suspended_at = Some(Instant::now());
        }
        if signal == SIGCONT {
            self.suspended_at = None;
            // The steps are timed afresh, so that the time under Ctrl-Z does not count.
            for pending in self.pending_steps() {
                *pending = PendingStep::new(pending.step);
            }
        }
        Event::Signal(signal)
    }

    /// Without a shell that has job control, Ctrl-Z does not stop the parent, and nobody would ever send SIGCONT.
    fn is_parent_awake_after_ctrl_z(&self) -> bool {
        let should_have_stopped = self.suspended_at.is_some_and(|since| since.elapsed() > TIME_TO_STOP);
        should_have_stopped && !process::is_stopped(self.supervisor.parent)
    }

    /// After Ctrl-Z, ssh may ask again before the shell has taken the terminal, and would then read the shell's input.
    /// Another SIGTSTP makes it notice that it is in the background.
    fn interrupt_prompts_in_background(&self) {
        if !self.is_suspended() || terminal::can_prompt() {
            return;
        }
        for session in self.opened.iter().filter(|session| session.is_prompting()) {
            session.signal_ssh(SIGTSTP);
        }
    }

    fn pending_steps(&mut self) -> impl Iterator<Item = &mut PendingStep> {
        self.opened.iter_mut().filter_map(|session| session.pending.as_mut())
    }

    /// Tells the user which hosts the start-up waits for, once a step has taken long.
    fn report_slow_steps(&mut self) {
        if self.is_suspended() || !self.pending_steps().any(PendingStep::is_notice_due) {
            return;
        }
        // A notice would land in the line of the question, and it is the user who is awaited.
        if self.opened.iter().any(Session::is_prompting) {
            for pending in self.pending_steps() {
                pending.postpone_notice();
            }
            return;
        }
        let mut hosts_at_step: BTreeMap<Step, Vec<&str>> = BTreeMap::new();
        for (session, host) in self.opened.iter_mut().zip(self.hosts) {
            if let Some(pending) = &mut session.pending {
                pending.record_notice();
                hosts_at_step.entry(pending.step).or_default().push(&host.destination);
            }
        }
        for (step, hosts) in hosts_at_step {
            self.console.print_message(&format!("still waiting for {step} on {}", hosts.join(", ")));
        }
    }

    /// Breaks off sessions that are stuck in a step or silent for too long, and returns the end of one that has closed.
    fn check_sessions(&mut self) -> Option<Event> {
        let is_ending = self.short_limit_until.is_some_and(|until| Instant::now() < until);
        let silence_limit = if is_ending { Some(SILENCE_LIMIT_WHEN_ENDING) } else { self.limits.silence };
        let step_limit = if self.is_suspended() { None } else { self.limits.step };
        for (host, session) in self.opened.iter_mut().enumerate() {
            if let Some(limit) = step_limit
                && let Some(pending) = &mut session.pending
                && pending.unanswered.elapsed() >= limit
            {
                let fault = format!("{} has not finished within {} s", pending.step, limit.as_secs_f64());
                session.break_off(fault);
            }
            if let Some(limit) = silence_limit
                && session.phase == Phase::Connected
                && session.silence.elapsed() >= limit
            {
                session.break_off(format!("it has not answered for {} s", limit.as_secs_f64()));
            }
            if let Some(reason) = session.try_complete(&self.remote_command) {
                return Some(Event::Ended { host, reason });
            }
        }
        None
    }

    fn handle_report(&mut self, host: usize, report: Report) -> Option<Event> {
        let session = &mut self.opened[host];
        session.silence = Silence::new();
        match report {
            Report::Greeting(version) if version == NO_VERSION => {
                session.break_off(self.remote_command.advice_if_missing.clone());
            }
            Report::Greeting(version) if version != VERSION => {
                session.break_off(format!(
                    "its gxcl has version {version}, and this one {VERSION}; install the same on all"
                ));
            }
            Report::Greeting(_) if session.phase == Phase::LoggingIn => {
                session.phase = Phase::Connected;
                session.pending = None;
                return Some(Event::Connected { host });
            }
            Report::Greeting(_) => {}
            Report::NoGreeting(last_line) => session.last_line = last_line,
            Report::Frame(frame) => return self.handle_frame(host, frame),
            Report::Garbled => session.break_off("another program writes to the session's standard output".to_owned()),
            Report::StreamEnded => session.record_end_of_stream(),
        }
        None
    }

    fn handle_frame(&mut self, host: usize, frame: Frame<FromAgent>) -> Option<Event> {
        match frame.message? {
            FromAgent::Output(stream) => {
                self.console.write_output(stream, frame.payload, self.opened[host].agent.clone())
            }
            FromAgent::InputWritten => self.input_acknowledgements.as_ref()?.acknowledge(),
            message => {
                if Step::is_ended_by(&message) {
                    self.opened[host].pending = None;
                }
                return Some(Event::Message { host, message });
            }
        }
        None
    }

    /// Closes the sessions that are left, prints the message, and waits for the output. Returns the exit status.
    pub fn finish(mut self, outcome: Outcome) -> u8 {
        for session in &mut self.opened {
            session.close();
        }
        while !self.are_all_closed() {
            self.next_event(None);
        }
        for session in &self.opened {
            session.signal_ssh(SIGKILL);
        }
        if let Some(message) = &outcome.message {
            self.console.print_message(message);
        }
        let written = output::wait_until_written(self.console.finish(), self.reader_timeout, |timeout| {
            match self.notifications.recv_timeout(timeout) {
                Ok(Notification::Signal(signal)) => Some(signal),
                _ => self.supervisor.hang_up_if_orphaned(),
            }
        });
        match written.err().or(outcome.lost_output) {
            Some(lost_output) => lost_output.report(outcome.status, None),
            None => outcome.status,
        }
    }
}
