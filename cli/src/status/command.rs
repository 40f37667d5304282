//! Asks for the status once or again and again, and prints it in the form that was chosen.

use super::jobs::{self, Job};
use super::measurement::Measurement;
use super::{json, prometheus, text};
use anyhow::Result;
use gxcl::host::{ProcessStatus, process_status};
use std::io::{IsTerminal, Write, stdout};
use std::thread::sleep;
use std::time::Duration;

/// Moves the cursor to the top, and clears the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Shows what every rank of a running job is doing, and which rank or link holds the job up.
///
/// For each communicator of the process: a verdict, each rank's calls and waits, the call that it is in, and its last
/// few calls. The process must be the same user's. Without a process, it lists the user's jobs on this host.
#[derive(clap::Args)]
pub struct Options {
    /// The process of any rank, or of the launcher that started it.
    pub pid: Option<u32>,
    /// Refreshes the output until the job ends.
    #[arg(short, long, conflicts_with = "prometheus")]
    pub watch: bool,
    /// For how many seconds to measure.
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = parse_interval)]
    pub interval: Duration,
    /// Prints JSON. With --watch, each refresh is one line.
    #[arg(long)]
    pub json: bool,
    /// Prints the counters in the text format of Prometheus. Without a process, it prints those of all jobs.
    #[arg(long, conflicts_with = "json")]
    pub prometheus: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds from 0.01 to 3600, such as 2.5")
}

pub fn main(options: &Options) -> Result<u8> {
    match options.pid {
        Some(pid) => show_process(pid, options)?,
        None if options.prometheus => show_metrics_of_all_jobs(options.interval)?,
        None => list_jobs(options)?,
    }
    Ok(0)
}

/// Returns `None` if the process has ended.
fn ask_again(pid: u32) -> Result<Option<ProcessStatus>> {
    process_status(pid).or_else(|failure| {
        // A process that is ending closes its socket a moment before its other files.
        sleep(Duration::from_millis(100));
        if gxcl::host::uses_gxcl(pid) { Err(failure.into()) } else { Ok(None) }
    })
}

fn show_process(pid: u32, options: &Options) -> Result<()> {
    let (pid, mut earlier) = jobs::ask_process_or_descendant(pid)?;
    sleep(options.interval);
    if !options.watch {
        let report = match ask_again(pid)?.filter(jobs::has_communicator_or_init) {
            Some(latest) => describe(pid, &latest, Some(&earlier), options),
            // A job that has ended meanwhile still gets its report.
            None => describe(pid, &earlier, None, options),
        };
        return show(&report, options);
    }
    while let Some(latest) = ask_again(pid)? {
        show(&describe(pid, &latest, Some(&earlier), options), options)?;
        earlier = latest;
        sleep(options.interval);
    }
    Ok(())
}

fn describe(pid: u32, latest: &ProcessStatus, earlier: Option<&ProcessStatus>, options: &Options) -> String {
    let measurements = Measurement::of_each_communicator(latest, earlier);
    if options.json {
        json::of_process(pid, &measurements, &latest.notes)
    } else if options.prometheus {
        prometheus::metrics(&measurements)
    } else {
        // Only the figures and the states fit on a screen.
        text::of_process(pid, &measurements, &latest.notes, !options.watch)
    }
}

fn show(output: &str, options: &Options) -> Result<()> {
    let mut out = stdout().lock();
    let prefix = if options.watch && !options.json && out.is_terminal() { CLEAR_SCREEN } else { "" };
    out.write_all(format!("{prefix}{output}").as_bytes())?;
    Ok(out.flush()?)
}

fn list_jobs(options: &Options) -> Result<()> {
    loop {
        let jobs = jobs::of_user()?;
        show(&if options.json { json::of_jobs(&jobs) } else { text::of_jobs(&jobs) }, options)?;
        if !options.watch {
            return Ok(());
        }
        sleep(options.interval);
    }
}

fn show_metrics_of_all_jobs(interval: Duration) -> Result<()> {
    let all_communicators = |jobs: Vec<Job>| {
        let mut status = ProcessStatus::default();
        status.communicators = jobs.into_iter().flat_map(|job| job.communicators).collect();
        status
    };
    let earlier = all_communicators(jobs::of_user()?);
    sleep(interval);
    let latest = all_communicators(jobs::of_user()?);
    let metrics = prometheus::metrics(&Measurement::of_each_communicator(&latest, Some(&earlier)));
    Ok(stdout().write_all(metrics.as_bytes())?)
}
