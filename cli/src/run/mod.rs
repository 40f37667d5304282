//! `gxcl run`.
//!
//! The tool forks a supervisor, which starts the ranks. Each of the two adopts orphans and ends whatever is left when
//! the other goes, so not even SIGKILL leaves a descendant behind. All stay in one process group, so the terminal
//! treats the job as one program.

mod cpus;
mod preload;
pub mod process;

use anyhow::{Context, Result};
use libc::{SIGHUP, SIGKILL, SIGTERM, c_int};
use process::{Ending, Pid, Signals};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// After one rank fails, the others get this long to report it before SIGTERM.
const TIME_TO_REPORT: Duration = Duration::from_secs(2);
/// From SIGTERM to SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(5);

/// Starts a program as the ranks of one job on this host.
///
/// Each rank gets GXCL_RANK, GXCL_WORLD_SIZE, GXCL_JOB_ID and GXCL_SECRET, which gxclCommInitFromEnv reads; rank 0 gets
/// standard input. Signals are passed on. If a rank fails, the others are ended, and its status is the tool's.
#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks. With --nccl it may be left out, for a program that starts its own.
    #[arg(short = 'n', long, value_parser = rank_count(), required_unless_present = "nccl")]
    pub ranks: Option<usize>,
    /// Make a program that was built for NCCL use gxcl.
    #[arg(long)]
    pub nccl: bool,
    /// Do not give each rank an equal share of the CPUs.
    #[arg(long)]
    pub no_pin: bool,
    /// Let the others run on when a rank fails, for a program that shrinks. A rank that a signal ends is then no
    /// failure of the job, unless all are.
    #[arg(long)]
    pub keep_going: bool,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

pub fn rank_count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=gxcl::MAX_RANKS as u64).into()
}

pub fn main(options: &Options) -> Result<u8> {
    let variables = if options.nccl { preload::variables()? } else { Vec::new() };
    let command = || {
        let mut command = Command::new(&options.command[0]);
        command.args(&options.command[1..]).envs(variables.iter().cloned());
        command
    };
    let Some(count) = options.ranks else { return Ok(cannot_run(options, &command().exec())) };
    let signals = Signals::block();
    // A shell can leave children to the program that it becomes, as with `> >(tee log)`. They are not the job's.
    let (tool, inherited) = (process::own_pid(), process::children_of(process::own_pid()));
    let supervisor = process::fork().context("cannot start the supervisor")?;
    process::adopt_orphans().context("cannot adopt the ranks' children")?;
    if let Some(supervisor) = supervisor {
        let ending = relay(&signals, supervisor);
        if let Ending::Signal(_) = ending {
            process::end_children_but(&inherited);
        }
        return Ok(ending.status());
    }
    process::signal_at_end_of(tool, libc::SIGCHLD)?;
    let ranks = start(options, count, command, &signals);
    let status = ranks
        .map(|ranks| ranks.map_or_else(|status| status, |ranks| supervise(&signals, ranks, tool, options.keep_going)));
    process::end_children_but(&[]);
    status
}

/// Passes signals to the supervisor until it ends.
fn relay(signals: &Signals, supervisor: Pid) -> Ending {
    loop {
        if let Some((_, ending)) = process::reap().find(|ended| ended.0 == supervisor) {
            return ending;
        }
        if let Some(signal) = signals.next_to_pass_on(None) {
            process::kill(supervisor, signal);
        }
    }
}

/// Returns the status that a shell would give.
fn cannot_run(options: &Options, cause: &std::io::Error) -> u8 {
    eprintln!("gxcl: cannot run {}: {cause}", options.command[0].display());
    if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// The inner error is the status for a program that cannot be run.
fn start(
    options: &Options,
    count: usize,
    command: impl Fn() -> Command,
    signals: &Signals,
) -> Result<Result<Vec<Option<Pid>>, u8>> {
    let (job, secret) = (process::random_name()?, process::random_name()?);
    let shares = if options.no_pin { None } else { cpus::shares(count) };
    let mut ranks = Vec::new();
    for rank in 0..count {
        let mut command = command();
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command.env("GXCL_RANK", rank.to_string()).env("GXCL_WORLD_SIZE", count.to_string());
        command.env("GXCL_JOB_ID", &job);
        if std::env::var_os("GXCL_SECRET").is_none_or(|given| given.is_empty()) {
            command.env("GXCL_SECRET", &secret);
        }
        match process::spawn(&mut command, signals, shares.as_ref().map(|shares| shares[rank])) {
            Ok(pid) => ranks.push(Some(pid)),
            Err(cause) => return Ok(Err(cannot_run(options, &cause))),
        }
    }
    Ok(Ok(ranks))
}

fn supervise(signals: &Signals, mut ranks: Vec<Option<Pid>>, tool: Pid, keep_going: bool) -> u8 {
    let mut failure: Option<(usize, Ending)> = None;
    // The signal that the remaining ranks get next, and when.
    let mut next: Option<(c_int, Instant)> = None;
    let (mut told_to_end, mut crashes) = (false, 0);
    while process::parent_pid() == tool {
        for (pid, ending) in process::reap() {
            let Some(rank) = ranks.iter().position(|&running| running == Some(pid)) else { continue };
            ranks[rank] = None;
            crashes += usize::from(matches!(ending, Ending::Signal(_)));
            if keep_going && matches!(ending, Ending::Signal(_)) && crashes < ranks.len() && !told_to_end {
                eprintln!("gxcl: rank {rank} {ending}; the others go on");
                continue;
            }
            // Peers may notice a crash and exit before the crashed process has finished ending.
            let is_cause = |first| matches!((first, ending), (Ending::Exit(_), Ending::Signal(_))) && !told_to_end;
            if ending != Ending::Exit(0) && failure.is_none_or(|(_, first)| is_cause(first)) {
                failure = Some((rank, ending));
                next = next.or((!keep_going).then(|| (SIGTERM, Instant::now() + TIME_TO_REPORT)));
            }
        }
        if ranks.iter().all(Option::is_none) {
            break;
        }
        let now = Instant::now();
        let signal = match next {
            Some((signal, due)) if now >= due => next.take().map(|_| signal),
            _ => signals.next_to_pass_on(next.map(|(_, due)| due - now)),
        };
        let Some(signal) = signal else { continue };
        ranks.iter().flatten().for_each(|&pid| process::kill(pid, signal));
        if matches!(signal, SIGTERM | SIGHUP) && !told_to_end {
            (told_to_end, next) = (true, Some((SIGKILL, Instant::now() + TIME_TO_END)));
        }
    }
    let Some((rank, ending)) = failure else { return 0 };
    eprintln!("gxcl: rank {rank} {ending}");
    ending.status()
}
