//! Reads the options, forks the supervisor, and starts the ranks.

use super::process::{self, ExitStatus, Pid};
use super::signals::BlockedSignals;
use super::supervisor::Supervisor;
use super::{cpus, ggml, gloo, preload};
use anyhow::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// The statuses that a shell gives for a program that it cannot run.
const STATUS_NOT_EXECUTABLE: u8 = 126;
const STATUS_NOT_FOUND: u8 = 127;

/// Starts a program as the ranks of one job on this host.
///
/// Each rank gets GXCL_RANK, GXCL_WORLD_SIZE, GXCL_JOB_ID and GXCL_SECRET, which gxclCommInitFromEnv reads; rank 0 gets
/// standard input. Signals are passed on. If a rank fails, the others are ended, and its status is the tool's.
#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks. With --nccl or --gloo it may be left out, for a program that starts its own.
    #[arg(short = 'n', long, value_parser = rank_count(), required_unless_present_any = ["nccl", "gloo"])]
    pub ranks: Option<usize>,
    /// Make a program that was built for NCCL use gxcl.
    #[arg(long)]
    pub nccl: bool,
    /// Make llama.cpp, or another program that uses ggml, see the ranks as the devices GXCL0, GXCL1 and so on.
    #[arg(long, requires = "ranks")]
    pub ggml: bool,
    /// Make a PyTorch program that asks for Gloo use gxcl. With -n, the ranks also get the variables that torchrun sets.
    #[arg(long)]
    pub gloo: bool,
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

/// The parser of every `-n` option.
pub fn rank_count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=gxcl::MAX_RANKS as u64).into()
}

pub fn main(options: &Options) -> Result<u8> {
    let mut variables = Vec::new();
    if options.nccl {
        variables.extend(preload::variables()?);
    }
    if options.ggml {
        variables.push(ggml::variable()?);
    }
    if options.gloo {
        gloo::check_package_is_installed(&options.command[0])?;
        variables.extend(gloo::variables(options.ranks)?);
    }
    let program = Program { command_line: &options.command, variables };
    let Some(ranks) = options.ranks else {
        // The program starts its own ranks, so it takes this process's place. `exec` returns only on failure.
        let error = program.command().exec();
        return Ok(program.report_cannot_run(&error));
    };

    let signals = BlockedSignals::block();
    let tool = process::own_pid();
    // A shell that execs the tool passes on its children, as with `> >(tee log)`. They are not the job's to kill.
    let inherited_children = process::children_of(tool);
    let forked = process::fork().context("cannot start the supervisor")?;
    process::adopt_orphans().context("cannot adopt the ranks' children")?;
    match forked {
        process::Fork::InParent { child: supervisor } => {
            let status = forward_signals_until_exit(&signals, supervisor);
            if status.is_signal() {
                // The supervisor could not clean up, and this process has adopted what it left.
                process::kill_descendants_except(&inherited_children);
            }
            Ok(status.shell_status())
        }
        process::Fork::InChild => {
            // SIGCHLD wakes the supervisor without being passed on. It then sees that its parent has changed.
            process::request_signal_on_parent_exit(tool, libc::SIGCHLD)?;
            let status = run_ranks(options, &program, ranks, &signals, tool);
            process::kill_descendants_except(&[]);
            status
        }
    }
}

fn forward_signals_until_exit(signals: &BlockedSignals, supervisor: Pid) -> ExitStatus {
    loop {
        while let Some((child, status)) = process::reap_one() {
            if child == supervisor {
                return status;
            }
        }
        if let Some(signal) = signals.next_to_forward(None) {
            process::kill(supervisor, signal);
        }
    }
}

/// Starts the ranks and supervises them to their end. Returns the job's exit status.
fn run_ranks(options: &Options, program: &Program, ranks: usize, signals: &BlockedSignals, tool: Pid) -> Result<u8> {
    let job_id = random_hex()?;
    let secret = random_hex()?;
    let has_secret = std::env::var_os("GXCL_SECRET").is_some_and(|given| !given.is_empty());
    let cpu_shares = if options.no_pin { None } else { cpus::shares(ranks) };

    let mut pids = Vec::new();
    for rank in 0..ranks {
        let mut command = program.command();
        command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
        command.env("GXCL_RANK", rank.to_string());
        command.env("GXCL_WORLD_SIZE", ranks.to_string());
        command.env("GXCL_JOB_ID", &job_id);
        if options.gloo {
            command.envs(gloo::variables_of_rank(rank));
        }
        if !has_secret {
            command.env("GXCL_SECRET", &secret);
        }
        let cpus = cpu_shares.as_ref().map(|shares| shares[rank]);
        match process::spawn(&mut command, signals, cpus) {
            Ok(pid) => pids.push(pid),
            Err(error) => return Ok(program.report_cannot_run(&error)),
        }
    }
    Ok(Supervisor::new(&pids, options.keep_going).run(signals, tool))
}

/// Returns 128 random bits as hexadecimal digits.
fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// The user's program, with the environment variables that all ranks get.
struct Program<'a> {
    command_line: &'a [OsString],
    variables: Vec<(&'static str, OsString)>,
}

impl Program<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.command_line[0]);
        command.args(&self.command_line[1..]);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Prints the error, and returns the status that a shell would give.
    fn report_cannot_run(&self, error: &io::Error) -> u8 {
        eprintln!("gxcl: cannot run {}: {error}", self.command_line[0].display());
        if error.kind() == io::ErrorKind::NotFound { STATUS_NOT_FOUND } else { STATUS_NOT_EXECUTABLE }
    }
}
