//! Starts the user's program as the ranks that this host has.

use super::address::Rendezvous;
use super::hosts::Assignment;
use super::output::{self, Capture};
use super::process::{self, Pid};
use super::signals::BlockedSignals;
use super::{cpus, ggml, gloo, preload};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// The statuses that a shell gives for a program that it cannot run.
const STATUS_NOT_EXECUTABLE: u8 = 126;
const STATUS_NOT_FOUND: u8 = 127;

/// What the user has asked to run. It is the same on every host.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProgramOptions {
    pub command_line: Vec<OsString>,
    pub nccl: bool,
    pub ggml: bool,
    pub gloo: bool,
    pub pins_ranks: bool,
}

/// How the ranks are connected to the process that starts them.
pub struct Attachment<'a> {
    /// This is the standard input of rank 0. The others get an empty one.
    pub input: Stdio,
    /// Without this, the ranks inherit standard output and standard error.
    pub capture: Option<&'a mut Capture>,
    /// Whether each rank leads a process group of its own, instead of staying in the terminal's.
    pub has_own_groups: bool,
}

/// Why a job could not start, with the exit status that says so.
#[derive(Serialize, Deserialize)]
pub struct StartFailure {
    pub message: String,
    pub status: u8,
}

impl StartFailure {
    /// Prints the message, and returns the status.
    pub fn report(&self) -> u8 {
        output::print_message(&self.message);
        self.status
    }
}

impl From<anyhow::Error> for StartFailure {
    fn from(error: anyhow::Error) -> Self {
        Self { message: format!("{error:#}"), status: 1 }
    }
}

/// The user's program, with the environment variables that follow from this host's installation.
pub struct Program {
    options: ProgramOptions,
    variables: Vec<(&'static str, OsString)>,
}

impl Program {
    pub fn prepare(options: ProgramOptions) -> Result<Self> {
        let mut variables = Vec::new();
        if options.nccl {
            variables.extend(preload::variables()?);
        }
        if options.ggml {
            variables.push(ggml::variable()?);
        }
        if options.gloo {
            gloo::check_package_is_installed(&options.command_line[0])?;
            variables.push(gloo::variable()?);
        }
        Ok(Self { options, variables })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.options.command_line[0]);
        command.args(&self.options.command_line[1..]);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Starts the ranks, and returns the rank of each process. After a failure, the caller kills those that have started.
    pub fn start_ranks(
        &self,
        assignment: &Assignment,
        rendezvous: &Rendezvous,
        attachment: Attachment,
        signals: &BlockedSignals,
    ) -> Result<BTreeMap<Pid, usize>, StartFailure> {
        let Attachment { input, mut capture, has_own_groups } = attachment;
        let mut input = Some(input);
        let cpu_shares = if self.options.pins_ranks { cpus::shares(assignment.ranks.len()) } else { None };

        let mut processes = BTreeMap::new();
        for (local_rank, rank) in assignment.ranks.clone().enumerate() {
            let mut command = self.command_of_rank(rank, assignment, rendezvous);
            let own_input = if rank == 0 { input.take() } else { None };
            command.stdin(own_input.unwrap_or_else(Stdio::null));
            if let Some(capture) = &mut capture {
                capture.attach(&mut command, rank)?;
            }
            if has_own_groups {
                command.process_group(0);
            }
            let cpus = cpu_shares.as_ref().map(|shares| shares[local_rank]);
            let pid = process::spawn(&mut command, signals, cpus).map_err(|error| self.cannot_run(&error))?;
            processes.insert(pid, rank);
        }
        Ok(processes)
    }

    fn command_of_rank(&self, rank: usize, assignment: &Assignment, rendezvous: &Rendezvous) -> Command {
        let mut command = self.command();
        command.env("GXCL_RANK", rank.to_string());
        command.env("GXCL_WORLD_SIZE", assignment.world_size.to_string());
        // What an outer launcher has set must not reach the ranks of this job.
        command.env_remove("GXCL_MASTER");
        command.env_remove("GXCL_LAUNCHER");
        if let Some(root_address) = &rendezvous.root_address {
            command.env("GXCL_MASTER", root_address.to_string());
        }
        if assignment.world_size == 1 && is_one_of_several_processes() {
            // A world of one would yield to the outer launcher's world.
            command.env("GXCL_LAUNCHER", "gxcl");
        }
        if let Some(store) = &rendezvous.store {
            command.envs(gloo::variables_of_rank(rank, assignment, store));
        }
        command
    }

    /// Describes the error, with the status that a shell would give.
    pub fn cannot_run(&self, error: &io::Error) -> StartFailure {
        StartFailure {
            message: format!("cannot run {}: {error}", self.options.command_line[0].display()),
            status: if error.kind() == io::ErrorKind::NotFound { STATUS_NOT_FOUND } else { STATUS_NOT_EXECUTABLE },
        }
    }
}

/// Whether another launcher has started this `gxcl run` beside others.
fn is_one_of_several_processes() -> bool {
    !matches!(gxcl::query_launch(), Ok(None | Some(gxcl::Launch { ranks: 1, .. })))
}
