//! The launcher: the side of `gxcl run --hosts` that the user has started.
//!
//! `startup.rs` takes the hosts through the steps before the ranks run, and `running.rs` watches them afterwards. Both
//! get their events from `sessions.rs`, which holds a `session.rs` for each host. `remote_command.rs` makes the
//! command line of ssh, and `process_tree.rs` finds the processes that it has started. `step.rs` times the steps of
//! the start-up. `console.rs` has the threads for the user's standard streams.

mod console;
mod outcome;
mod process_tree;
mod remote_command;
mod running;
mod session;
mod sessions;
mod startup;
mod step;

use super::protocol::Job;
use crate::invocation::Invocation;
use crate::run::address::Rendezvous;
use crate::run::environment::Variables;
use crate::run::hosts::{Host, HostList};
use crate::run::options::Options;
use crate::run::output::OutputSettings;
use crate::run::ranks::ProgramOptions;
use crate::run::supervisor::{self, Orphans};
use anyhow::{Context, Result};
use remote_command::RemoteCommand;
use sessions::{Limits, Sessions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A session may be silent this much longer than an outage can explain, for the sake of busy hosts.
const SILENCE_MARGIN: Duration = Duration::from_secs(10);

/// Runs a job on the hosts, and returns its exit status.
pub fn launch(
    options: &Options,
    hosts: &HostList,
    program: ProgramOptions,
    variables: Variables,
    invocation: &Invocation,
) -> Result<u8> {
    let hosts = hosts.assign(options.ranks)?;
    let remote_command = RemoteCommand::new(options, invocation)?;
    let master = options.master.as_ref().map(|master| Rendezvous::at_master(master, options.gloo)).transpose()?;
    let lookup = |name: &str| variables.value_for_rank(name);
    let limits = Limits {
        step: gxcl::host::init_timeout(&lookup)?,
        // TCP doubles the pause between its attempts, so a session can stay silent for twice as long as an outage lasted.
        silence: gxcl::host::liveness_timeout(&lookup)?.map(|liveness| 2 * liveness + SILENCE_MARGIN),
    };
    let folder = match &options.workdir {
        Some(folder) => folder.clone(),
        None => working_folder()?,
    };
    let output_settings = OutputSettings::of_this_process(options.tag_output);
    let job_of = |host: &Host| Job {
        program: program.clone(),
        assignment: host.assignment.clone(),
        variables: variables.clone(),
        folder: folder.clone().into(),
        output_settings,
        silence_limit: limits.silence,
    };

    supervisor::run(Orphans::Spare, |mut supervisor| {
        supervisor.signals.block_job_control();
        let mut sessions = Sessions::new(&hosts, remote_command, limits, output_settings, supervisor);
        let outcome = match startup::start_ranks(&mut sessions, &job_of, master, options.gloo) {
            Ok(()) => running::supervise(&mut sessions, options.keep_going),
            Err(outcome) => outcome,
        };
        Ok(sessions.finish(outcome))
    })
}

/// Prefers the shell's spelling, since the links in a path such as an automounted home can lead elsewhere on other hosts.
fn working_folder() -> Result<PathBuf> {
    let identity = |path: &Path| std::fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
    let physical = std::env::current_dir().context("cannot find the working folder")?;
    let logical = std::env::var_os("PWD").map(PathBuf::from);
    let is_valid =
        |path: &PathBuf| path.is_absolute() && identity(path).is_some() && identity(path) == identity(&physical);
    Ok(logical.filter(is_valid).unwrap_or(physical))
}
