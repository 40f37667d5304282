//! Gives this process its part: rank 0 surveys the job and prints the report, and the other ranks serve its requests.

use super::{advice, agent, control, host, settings, survey, text};
use crate::failure::print_message;
use crate::limits::raise_descriptor_limit;
use crate::output::UntilClosed;
use anyhow::Result;
use std::io::{BufWriter, Write};
use std::time::Duration;

/// Shows what this host offers and, under a launcher, how well each rank reaches each other one.
///
/// Rank 0 prints the report. Its exit status is 1 if a rank is missing or a link carries no data, and otherwise 0.
#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON document instead of the tables.
    #[arg(long)]
    json: bool,
    /// How long the ranks wait for each other to start [default: GXCL_INIT_TIMEOUT_MS if it is set, or else 20].
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    wait: Option<u32>,
}

pub fn main(options: &Options) -> Result<u8> {
    let launch = gxcl::query_launch()?;
    let wait = settings::replace(options.wait.map(|seconds| Duration::from_secs(seconds.into())))?;
    let findings = host::examine()?;
    raise_descriptor_limit();

    if let Some(launch) = launch.filter(|launch| launch.rank != 0) {
        let name = findings.name.escape_debug().to_string();
        if let Err(error) = agent::serve(launch.rank, findings) {
            let cause = control::describe_error(error, launch.rank);
            print_message(format_args!("doctor: rank {} on host {name} is left out: {cause}", launch.rank));
        }
        // A launcher would answer any other status by ending rank 0, before that has printed its report.
        return Ok(0);
    }

    let mut report = survey::run(launch.map_or(1, |launch| launch.ranks), findings);
    report.advice = advice::for_job(&report, wait);
    let mut out = BufWriter::new(UntilClosed);
    if options.json {
        serde_json::to_writer_pretty(&mut out, &report)?;
        writeln!(out)?;
    } else {
        text::write(&report, &mut out)?;
    }
    out.flush()?;
    Ok(if report.links.iter().all(|link| link.reachable) { 0 } else { 1 })
}
