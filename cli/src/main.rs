//! The `gxcl` tool.

mod coordinator;
mod doctor;
mod perf;
mod plan;
mod run;
mod size;
mod status;
mod trace;

use clap::Parser;
use std::process::ExitCode;

/// Starts ranks, measures collectives, checks hosts, looks into running jobs, relays, places layers and compares traces.
#[derive(Parser)]
#[command(name = "gxcl", version)]
enum Command {
    Run(run::Options),
    Perf(perf::Options),
    Doctor(doctor::Options),
    Status(status::Options),
    Coordinator(coordinator::Options),
    Plan(plan::Options),
    #[command(subcommand)]
    Trace(trace::Command),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(options) => run::main(&options),
        Command::Perf(options) => perf::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Status(options) => status::main(&options),
        Command::Coordinator(options) => coordinator::main(&options),
        Command::Plan(options) => plan::main(&options),
        Command::Trace(command) => trace::main(&command),
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| (report(&failure), 1).1))
}

/// A reader such as `head` may have had enough, which is no news to anyone.
fn report(failure: &anyhow::Error) {
    if failure.downcast_ref::<std::io::Error>().is_none_or(|it| it.kind() != std::io::ErrorKind::BrokenPipe) {
        eprintln!("gxcl: {failure:#}");
    }
}
