//! Prints the report for people: the hosts, the transports, three matrices and the advice.

use super::dial::Dial;
use super::link_test::Transport;
use super::report::{Link, Problem, Rank, Report, megabits, name_ranks};
use crate::output::printable;
use crate::size;
use std::io::{Result, Write};

const NO_FIGURE: &str = "-";

pub fn write(report: &Report, out: &mut impl Write) -> Result<()> {
    let is_alone = report.ranks.len() == 1;
    for first in report.first_ranks() {
        if !is_alone {
            let neighbours = report.ranks.iter().filter(|rank| rank.first_on_host == first.first_on_host);
            writeln!(out, "== {}", name_ranks(neighbours.map(|rank| rank.rank)))?;
        }
        write_host(first, out)?;
    }
    if !is_alone {
        write_transports(report, out)?;
        write_matrix(report, "Reachability", reachability, out)?;
        let latency = |link: &Link| link.latency_us.map(|latency| format!("{latency:.2}"));
        write_matrix(report, "Latency in us, as half a round trip", latency, out)?;
        write_matrix(report, "Bandwidth in Mbit/s", |link| link.bandwidth_bytes_per_second.map(megabits), out)?;
    }
    for advice in &report.advice {
        writeln!(out, "advice: {}", printable(advice))?;
    }
    if is_alone {
        writeln!(out, "Start it on several ranks to measure each pair, for example: gxcl run -n 2 -- gxcl doctor")?;
    }
    Ok(())
}

fn write_host(rank: &Rank, out: &mut impl Write) -> Result<()> {
    writeln!(out, "host:       {}", printable(&rank.host))?;
    let size = rank.memory_bytes.map_or("size unknown".to_owned(), |bytes| size::format(bytes as usize));
    match rank.memory_bandwidth_bytes_per_second {
        Some(bandwidth) => writeln!(out, "memory:     {size}, read at {:.1} GB/s", bandwidth as f64 / 1e9)?,
        None => writeln!(out, "memory:     {size}, speed not measured")?,
    }
    for fact in rank.facts.lines() {
        writeln!(out, "{}", printable(fact))?;
    }
    writeln!(out)
}

fn write_transports(report: &Report, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{:>11}  transport", "ranks")?;
    for link in report.links.iter().filter(|link| link.from < link.to) {
        let transport = match (link.transport, link.address) {
            (Some(Transport::Shm), _) => "shm".to_owned(),
            (Some(Transport::Rdma), _) => "rdma".to_owned(),
            (Some(Transport::Tcp), Some(address)) => format!("tcp {address}"),
            (Some(Transport::Tcp), None) => "tcp".to_owned(),
            (None, _) => NO_FIGURE.to_owned(),
        };
        writeln!(out, "{:>11}  {transport}", format!("{} - {}", link.from, link.to))?;
    }
    writeln!(out)
}

fn reachability(link: &Link) -> Option<String> {
    let word = match (&link.problem, link.dial) {
        (None, None | Some(Dial::Connected)) => "yes",
        (None, Some(_)) => "by callback",
        (Some(Problem::NotTested), _) => "not tested",
        (Some(Problem::NoConnection), dial) => dial.map_or("no", Dial::describe),
        (Some(Problem::DropsLargePackets { .. }), _) => "small only",
        (Some(Problem::Failed { .. }), _) => "failed",
    };
    Some(word.to_owned())
}

fn write_matrix(
    report: &Report,
    title: &str,
    cell: impl Fn(&Link) -> Option<String>,
    out: &mut impl Write,
) -> Result<()> {
    const MIN_WIDTH: usize = "to 4095".len();
    let width = report.links.iter().filter_map(&cell).map(|text| text.len()).fold(MIN_WIDTH, usize::max);
    let ranks = 0..report.ranks.len();
    write!(out, "{title}\n{:>11}", "")?;
    for to in ranks.clone() {
        write!(out, "  {:>width$}", format!("to {to}"))?;
    }
    for from in ranks.clone() {
        write!(out, "\n{:>11}", format!("from {from}"))?;
        for to in ranks.clone() {
            let text = if from == to { Some(".".to_owned()) } else { cell(report.link(from, to)) };
            write!(out, "  {:>width$}", text.as_deref().unwrap_or(NO_FIGURE))?;
        }
    }
    writeln!(out, "\n")
}
