//! The `gxcl` tool.
//!
//! Each subcommand has a module with its `Options` and a `main` that returns the exit status. The doc comments of the
//! options are the text of `--help`. The tool starts no thread before it has forked.
//!
//! It is a library, because both `main.rs` and the Python package run it.

mod completions;
mod coordinator;
mod doctor;
mod failure;
mod invocation;
mod limits;
mod manual;
mod output;
mod perf;
mod plan;
mod run;
mod size;
mod status;
mod table;
mod timeline;
mod trace;
mod units;

use clap::{CommandFactory, Parser};
pub use invocation::Invocation;
use std::io::Write;

/// Starts ranks, measures collectives, checks hosts, looks into running jobs, relays, places layers and compares traces.
#[derive(Parser)]
#[command(name = "gxcl", version)]
enum Command {
    Run(run::Options),
    Perf(perf::Options),
    Doctor(doctor::Options),
    Status(status::Options),
    Timeline(timeline::Options),
    Coordinator(coordinator::Options),
    Plan(plan::Options),
    #[command(subcommand)]
    Trace(trace::Command),
    Completions(completions::Options),
    Man(manual::Options),
    /// Starts the ranks of one host for `gxcl run --hosts`, which runs this through ssh.
    #[command(name = run::ssh::AGENT_SUBCOMMAND, hide = true)]
    Agent,
}

/// Runs the tool, and returns its exit status. The process must have no other thread, since the tool may fork.
pub fn main(invocation: &Invocation) -> u8 {
    let command_line = std::iter::once("gxcl".into()).chain(invocation.arguments.iter().cloned());
    let command = Command::parse_from(command_line);
    // The other subcommands exist to print, so their work is done once the reader has had enough.
    let serves_job = matches!(command, Command::Run(_) | Command::Agent | Command::Coordinator(_));
    let outcome = match command {
        Command::Run(options) => run::main(&options, invocation),
        Command::Perf(options) => perf::main(&options, invocation),
        Command::Doctor(options) => doctor::main(&options),
        Command::Status(options) => status::main(&options),
        Command::Timeline(options) => timeline::main(&options),
        Command::Coordinator(options) => coordinator::main(&options),
        Command::Plan(options) => plan::main(&options),
        Command::Trace(command) => trace::main(&command),
        Command::Completions(options) => completions::main(&options, Command::command()),
        Command::Man(options) => manual::main(&options, Command::command()),
        Command::Agent => run::ssh::agent::main(invocation),
    };
    // Rust does this at exit only for a program of its own. An error here means that the reader has gone.
    let _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        failure::report(&error);
        if failure::is_broken_pipe(&error) && !serves_job { 0 } else { 1 }
    })
}
