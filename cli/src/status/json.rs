//! The status as JSON. Its counters run from the init, and its fractions are those of the measured period.

use super::jobs::Job;
use super::measurement::{Measurement, fraction};
use super::verdict::Verdict;
use gxcl::PeerCounters;
use gxcl::host::CounterReport;
use serde_json::{Value, json};

const VERSION: u32 = 1;

pub fn of_process(pid: u32, measurements: &[Measurement], notes: &str) -> String {
    let communicators: Vec<_> = measurements.iter().map(of_communicator).collect();
    let notes: Vec<_> = notes.lines().collect();
    format!("{}\n", json!({"version": VERSION, "pid": pid, "communicators": communicators, "notes": notes}))
}

fn of_communicator(measurement: &Measurement) -> Value {
    let Verdict { straggler, slow_link, sentence } = Verdict::of(measurement);
    let ranks: Vec<_> = (0..measurement.status.ranks.len()).map(|rank| of_rank(rank, measurement)).collect();
    json!({
        "id": format!("{:08x}", measurement.status.id),
        "transports": measurement.status.transports,
        "verdict": sentence,
        "straggler": straggler,
        "slow_link": slow_link,
        "period_seconds": measurement.length().as_secs_f64(),
        "ranks": ranks,
    })
}

fn of_rank(rank: usize, measurement: &Measurement) -> Value {
    let summary = &measurement.status.ranks[rank];
    let of_period = measurement.ranks.get(rank).and_then(Option::as_ref);
    json!({
        "rank": rank,
        "host": summary.host,
        "is_active": summary.is_active,
        "state": summary.state,
        "recent_calls": summary.recent_calls,
        "fraction_in_calls": of_period.map(|counters| fraction(counters.totals.time_in_calls, counters)),
        "fraction_waiting": of_period.map(|counters| fraction(counters.totals.time_waiting, counters)),
        "counters": summary.counters.as_ref().map(of_counters),
    })
}

fn of_counters(CounterReport { totals, peers, .. }: &CounterReport) -> Value {
    let peers: Vec<_> = peers.iter().map(|(&rank, counters)| of_peer(rank, counters)).collect();
    json!({
        "elapsed_seconds": totals.elapsed.as_secs_f64(),
        "calls": totals.calls,
        "collectives": totals.collectives,
        "bytes": totals.bytes,
        "seconds_in_calls": totals.time_in_calls.as_secs_f64(),
        "seconds_waiting": totals.time_waiting.as_secs_f64(),
        "reconnects": totals.reconnects,
        "peers": peers,
    })
}

fn of_peer(rank: usize, counters: &PeerCounters) -> Value {
    json!({
        "rank": rank,
        "calls": counters.calls,
        "bytes_sent": counters.bytes_sent,
        "bytes_received": counters.bytes_received,
        "arrival_wait_seconds": counters.arrival_wait.as_secs_f64(),
        "transfer_wait_seconds": counters.transfer_wait.as_secs_f64(),
        "late_calls": counters.late_calls,
        "reconnects": counters.reconnects,
        "link_busy_percent": counters.link_busy_percent,
        "round_trip_seconds": counters.round_trip.as_secs_f64(),
    })
}

pub fn of_jobs(jobs: &[Job]) -> String {
    let of_job = |job: &Job| {
        json!({
            "pids": job.pids,
            "command": job.command,
            "ranks": job.ranks(),
            "hosts": job.hosts(),
            "error": job.failure,
        })
    };
    format!("{}\n", json!({"version": VERSION, "jobs": jobs.iter().map(of_job).collect::<Vec<_>>()}))
}
