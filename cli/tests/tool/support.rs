//! Runs the tool and collects what it prints.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const GXCL: &str = env!("CARGO_BIN_EXE_gxcl");

/// These are the statuses that a shell gives for the three signals.
pub const INTERRUPTED: i32 = 128 + 2;
pub const KILLED: i32 = 128 + 9;
pub const TERMINATED: i32 = 128 + 15;

#[derive(Debug)]
pub struct Output {
    /// The status is -1 if a signal ended the tool.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn assert_success(&self) {
        assert_eq!(self.status, 0, "{self:?}");
    }

    #[track_caller]
    pub fn assert_failure(&self, status: i32, message: &str) {
        assert!(self.status == status && self.stderr.contains(message), "{self:?}");
    }

    /// Asserts that an option was refused, by the parser or by the subcommand, before anything was printed.
    #[track_caller]
    pub fn assert_refusal(&self, message: &str) {
        assert!(matches!(self.status, 1 | 2) && self.stdout.is_empty() && self.stderr.contains(message), "{self:?}");
    }

    pub fn prints_all(&self, phrases: &[&str]) -> bool {
        phrases.iter().all(|phrase| self.stdout.contains(phrase))
    }
}

/// A command that runs the tool with piped streams, and kills it if it hangs.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-s", "KILL", "100", GXCL]).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn wait_for_output(child: Child) -> Output {
    let output = child.wait_with_output().unwrap();
    Output {
        status: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn output_of(command: &mut Command) -> Output {
    wait_for_output(command.spawn().unwrap())
}

pub fn gxcl(arguments: &[&str]) -> Output {
    gxcl_with_input(arguments, "")
}

/// Runs the tool with arguments that are separated by single spaces.
pub fn gxcl_line(arguments: &str) -> Output {
    gxcl(&arguments.split(' ').collect::<Vec<_>>())
}

pub fn gxcl_with_input(arguments: &[&str], input: &str) -> Output {
    let mut child = command(arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    wait_for_output(child)
}

/// Runs a shell script as each rank of a job.
pub fn run_script(ranks: usize, script: &str) -> Output {
    gxcl(&["run", "-n", &ranks.to_string(), "--", "sh", "-c", script])
}

/// A job of two ranks that runs in the background.
pub struct BackgroundJob {
    pub tool: Child,
    /// Each rank has printed one of these lines.
    pub first_lines: Vec<String>,
}

impl BackgroundJob {
    /// Starts a shell script on two ranks, and returns once each has printed a line.
    pub fn start(script: &str) -> Self {
        Self::start_command(Command::new(GXCL).args(["run", "-n", "2", "sh", "-c", script]))
    }

    /// The same for any command that runs the tool with two ranks.
    pub fn start_command(command: &mut Command) -> Self {
        let mut tool = command.stdout(Stdio::piped()).spawn().unwrap();
        let timeout = Timespec { tv_sec: 30, tv_nsec: 0 };
        let ready = poll(&mut [PollFd::new(tool.stdout.as_ref().unwrap(), PollFlags::IN)], Some(&timeout)).unwrap();
        assert_eq!(ready, 1, "the job has printed nothing");
        let lines = BufReader::new(tool.stdout.as_mut().unwrap()).lines();
        let first_lines = lines.take(2).map(Result::unwrap).collect();
        Self { tool, first_lines }
    }

    /// Signals the tool and waits for it. Returns its exit code, or `None` if a signal ended it.
    pub fn end_with(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.tool), signal).unwrap();
        self.wait()
    }

    /// Waits for the tool. Returns its exit code, or `None` if a signal ended it.
    pub fn wait(&mut self) -> Option<i32> {
        wait_until(|| self.tool.try_wait().unwrap().is_some());
        self.tool.wait().unwrap().code()
    }

    /// Reads the tool's standard error to its end. The command must have piped it.
    pub fn read_stderr(&mut self) -> String {
        std::io::read_to_string(self.tool.stderr.take().unwrap()).unwrap()
    }

    /// The words of the first lines, for a script that prints process ids.
    pub fn pids(&self) -> Vec<&str> {
        self.first_lines.iter().flat_map(|line| line.split(' ')).collect()
    }
}

impl Drop for BackgroundJob {
    fn drop(&mut self) {
        let _ = self.tool.kill();
        let _ = self.tool.wait();
    }
}

pub fn send_signal(pid: &str, signal: Signal) {
    let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
    kill_process(pid, signal).unwrap();
}

/// Returns the letter by which the kernel gives a process's state, such as `T` for stopped.
pub fn state_of(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// True if the process does not exist or is a zombie.
pub fn has_ended(pid: &str) -> bool {
    state_of(pid).is_none_or(|state| state == 'Z')
}

/// Makes an empty folder that is named after the running test.
pub fn test_folder() -> PathBuf {
    let test = std::thread::current().name().unwrap().replace("::", "-");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "the condition did not come true in time");
        std::thread::sleep(Duration::from_millis(10));
    }
}
