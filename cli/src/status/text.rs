//! The status as a person reads it.

use super::jobs::Job;
use super::measurement::{Measurement, fraction, per_second};
use super::verdict::Verdict;
use crate::table::Table;
use crate::{size, units};
use gxcl::host::CounterReport;

const MAX_COMMAND_CHARACTERS: usize = 80;

pub fn of_process(pid: u32, measurements: &[Measurement], notes: &str, shows_recent_calls: bool) -> String {
    let mut text = format!("process {pid}\n");
    for measurement in measurements {
        text += &measurement.status.heading();
        text += &format!("  verdict: {}\n", Verdict::of(measurement).sentence);
        text += &figures(measurement);
        let mut status = measurement.status.clone();
        if !shows_recent_calls {
            for rank in &mut status.ranks {
                rank.recent_calls.clear();
            }
        }
        text += &status.describe_ranks();
    }
    text + notes
}

fn figures(measurement: &Measurement) -> String {
    let mut table =
        Table::new(&["rank", "host", "calls/s", "data/s", "in calls", "waiting", "mostly for", "reconnects"]);
    for (rank, counters) in measurement.counted_ranks() {
        let totals = &counters.totals;
        let percent = |time| format!("{:.0}%", 100.0 * fraction(time, counters));
        table.add_row(vec![
            rank.to_string(),
            measurement.status.ranks[rank].host.clone(),
            format!("{:.1}", per_second(totals.calls as f64, counters)),
            size::format(per_second(totals.bytes as f64, counters) as usize),
            percent(totals.time_in_calls),
            percent(totals.time_waiting),
            most_awaited_peer(counters).map_or("-".to_owned(), |peer| format!("rank {peer}")),
            totals.reconnects.to_string(),
        ]);
    }
    let length = units::time(measurement.length());
    let period = if measurement.is_recent { "in the last" } else { "since the init, in" };
    format!("  {period} {length}:\n{}", table.render("    "))
}

fn most_awaited_peer(counters: &CounterReport) -> Option<usize> {
    let (&peer, with_peer) = counters.peers.iter().max_by_key(|(_, with_peer)| with_peer.total_wait())?;
    (fraction(with_peer.total_wait(), counters) >= 0.01).then_some(peer)
}

pub fn of_jobs(jobs: &[Job]) -> String {
    if jobs.is_empty() {
        return "none of your processes on this host has a communicator\n".to_owned();
    }
    let mut table = Table::new(&["pid", "ranks", "hosts", "processes here", "command"]);
    let mut failures = String::new();
    for job in jobs {
        let count = |count: usize| if count == 0 { "?".to_owned() } else { count.to_string() };
        let command = job.command.chars().take(MAX_COMMAND_CHARACTERS).collect();
        table.add_row(vec![
            job.pids[0].to_string(),
            count(job.ranks()),
            count(job.hosts().len()),
            count(job.pids.len()),
            command,
        ]);
        if let Some(failure) = &job.failure {
            failures += &format!("{failure}\n");
        }
    }
    format!("{}{failures}For one job, run: gxcl status PID\n", table.render(""))
}
