//! One ssh process, from its start until it has exited and all that it wrote has been read.

use super::process_tree;
use super::remote_command::RemoteCommand;
use super::step::{PendingStep, Step};
use crate::run::output::Stream;
use crate::run::process::{self, ExitStatus, Pid};
use crate::run::signals::{self, BlockedSignals};
use crate::run::ssh::connection::{Frame, Sender, Silence, read_frame};
use crate::run::ssh::protocol::{FromAgent, GREETING, ToAgent};
use anyhow::{Context, Result};
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

/// Once a session is ending, its ranks and its ssh get this long to exit before the launcher stops waiting.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(3);
/// A login script's output is skipped in lines of at most this length.
const LONGEST_SKIPPED_LINE: u64 = 1 << 20;

/// What the threads that read from ssh have to tell.
pub enum Report {
    /// The agent has started, and has this version.
    Greeting(String),
    /// The output has ended without a greeting. This was its last line, which may say why.
    NoGreeting(String),
    Frame(Frame<FromAgent>),
    /// Something other than the agent has written to the session.
    Garbled,
    /// One of the two streams from ssh has ended.
    StreamEnded,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    LoggingIn,
    Connected,
    Closing { deadline: Instant },
    Closed,
}

pub struct Session {
    pub agent: Sender<ToAgent>,
    pub phase: Phase,
    /// This runs from the last frame, or from the start of ssh.
    pub silence: Silence,
    /// This is `None` between two steps of the start-up, and after the last.
    pub pending: Option<PendingStep>,
    pid: Pid,
    /// This is `None` until ssh has been reaped.
    status: Option<ExitStatus>,
    open_streams: usize,
    /// This is why the launcher has broken the session off, if it has.
    fault: Option<String>,
    /// This is empty unless the host has printed something in place of the greeting.
    pub last_line: String,
}

impl Session {
    /// Starts ssh, and the threads that call `report`.
    pub fn open(
        remote_command: &RemoteCommand,
        destination: &str,
        signals: &BlockedSignals,
        report: impl Fn(Report) + Clone + Send + 'static,
    ) -> Result<Self> {
        let pipe = || io::pipe().context("cannot make a pipe");
        let (ssh_stdin, mut input) = pipe()?;
        let (output, ssh_stdout) = pipe()?;
        // ssh would make an inherited standard error non-blocking, for everyone who shares it.
        let (errors, ssh_stderr) = pipe()?;
        // The script is far smaller than a pipe, so this does not block.
        input.write_all(&remote_command.script)?;

        let mut command = remote_command.for_host(destination);
        command.stdin(ssh_stdin).stdout(ssh_stdout).stderr(ssh_stderr);
        let signals = signals::shield_ssh(&mut command, signals);
        let pid = process::spawn(&mut command, &signals, None)
            .with_context(|| format!("cannot run {}", remote_command.ssh_name()))?;

        let report_of_errors = report.clone();
        thread::spawn(move || {
            copy_errors(errors);
            report_of_errors(Report::StreamEnded);
        });
        thread::spawn(move || {
            read_output(output, &report);
            report(Report::StreamEnded);
        });
        Ok(Self {
            agent: Sender::start(input),
            phase: Phase::LoggingIn,
            silence: Silence::new(),
            pending: Some(PendingStep::new(Step::Login)),
            pid,
            status: None,
            open_streams: 2,
            fault: None,
            last_line: String::new(),
        })
    }

    /// Ends the session. An agent then kills its ranks and exits, and ssh follows.
    pub fn close(&mut self) {
        match self.phase {
            Phase::LoggingIn => self.terminate_ssh(),
            Phase::Connected => {}
            Phase::Closing { .. } | Phase::Closed => return,
        }
        self.pending = None;
        self.agent.close();
        self.phase = Phase::Closing { deadline: Instant::now() + CLOSING_TIMEOUT };
    }

    /// Ends a session that does not work. `fault` says why.
    pub fn break_off(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
        if self.phase == Phase::Connected {
            self.terminate_ssh();
        }
        self.close();
    }

    /// SIGTERM, unlike SIGKILL, lets an ssh that is asking for a password turn the terminal's echo back on.
    fn terminate_ssh(&self) {
        self.signal_ssh(libc::SIGTERM);
    }

    /// Does nothing once ssh has exited.
    pub fn signal_ssh(&self, signal: libc::c_int) {
        if self.status.is_none() {
            process_tree::kill(self.pid, signal);
        }
    }

    /// True while ssh asks the user a question on the terminal.
    pub fn is_prompting(&self) -> bool {
        self.phase == Phase::LoggingIn && process_tree::is_prompting(self.pid)
    }

    /// Takes note of a child that has been reaped, if it is this ssh process.
    pub fn record_exit(&mut self, pid: Pid, status: ExitStatus) {
        if pid == self.pid && self.status.is_none() {
            self.status = Some(status);
            self.close();
        }
    }

    pub fn record_end_of_stream(&mut self) {
        self.open_streams -= 1;
    }

    /// Completes a session that is closing, if it can be. Returns why it has ended, for the case that it should not have.
    pub fn try_complete(&mut self, remote_command: &RemoteCommand) -> Option<String> {
        let Phase::Closing { deadline } = self.phase else { return None };
        let is_complete = self.status.is_some() && self.open_streams == 0;
        if !is_complete && Instant::now() < deadline {
            return None;
        }
        self.phase = Phase::Closed;
        Some(self.fault.take().unwrap_or_else(|| self.describe_end(remote_command)))
    }

    fn describe_end(&self, remote_command: &RemoteCommand) -> String {
        let ssh = remote_command.ssh_name();
        match self.status {
            None => "the session has ended".to_owned(),
            Some(status) if self.last_line.is_empty() => format!("{ssh} {status}"),
            Some(status) => format!("{ssh} {status}, after printing {:?}", self.last_line),
        }
    }
}

/// Passes on what ssh and the remote shell have to say.
fn copy_errors(mut errors: PipeReader) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = errors.read(&mut buffer) {
        // ssh must not fail only because nobody reads its warnings.
        let _ = Stream::Stderr.write_all(&buffer[..length]);
    }
}

fn read_output(output: PipeReader, report: &dyn Fn(Report)) {
    let mut output = BufReader::new(output);
    match read_greeting(&mut output) {
        Ok(version) => report(Report::Greeting(version)),
        Err(last_line) => return report(Report::NoGreeting(last_line)),
    }
    loop {
        match read_frame(&mut output) {
            Ok(frame) => report(Report::Frame(frame)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => break report(Report::Garbled),
            Err(_) => return,
        }
    }
    // A logout script may print more, and ssh would complain of a closed pipe.
    let _ = io::copy(&mut output, &mut io::sink());
}

/// Skips what login scripts print, and returns the version in the greeting. If none comes, the error is the last line.
fn read_greeting(output: &mut impl BufRead) -> Result<String, String> {
    let mut last_line = String::new();
    loop {
        let mut line = Vec::new();
        if output.take(LONGEST_SKIPPED_LINE).read_until(b'\n', &mut line).unwrap_or(0) == 0 {
            return Err(last_line);
        }
        last_line = String::from_utf8_lossy(&line).trim().to_owned();
        // A script's output may lack its last newline, so the greeting need not start the line.
        if let Some((_, version)) = last_line.split_once(&format!("{GREETING} ")) {
            return Ok(version.to_owned());
        }
    }
}
