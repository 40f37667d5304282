//! The `gxcl` tool.

mod coordinator;
mod doctor;
mod perf;
mod run;
mod size;
mod status;

use clap::Parser;
use std::process::ExitCode;

/// Starts ranks, measures collectives, checks hosts, looks into running jobs and relays.
#[derive(Parser)]
#[command(name = "gxcl", version)]
enum Command {
    Run(run::Options),
    Perf(perf::Options),
    Doctor(doctor::Options),
    Status(status::Options),
    Coordinator(coordinator::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(options) => run::main(&options),
        Command::Perf(options) => perf::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Status(options) => status::main(&options),
        Command::Coordinator(options) => coordinator::main(&options),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        eprintln!("gxcl: {failure:#}");
        1
    }))
}
