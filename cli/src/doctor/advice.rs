//! Turns the findings into advice. What keeps a job from running comes first, and what only slows it comes last.

use super::dial::Dial;
use super::link_test::Transport;
use super::rank_order;
use super::report::{Absence, Link, Problem, Report, megabits, name_all, name_ranks};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::discriminant;
use std::time::Duration;

const OPEN_PORTS: &str = "set GXCL_PORT_RANGE, and allow those TCP ports in the firewalls";
const USE_RELAY: &str =
    "only a relay session can work: run gxcl coordinator on a machine that all hosts can connect to";

/// A direction counts as slow if the other one is so many times as fast.
const ASYMMETRY: u64 = 3;
const SLOW_BYTES_PER_SECOND: u64 = 80_000_000;
const SLOW_TCP_LATENCY_US: f64 = 500.0;
const SLOW_SHM_LATENCY_US: f64 = 1.5;

/// `wait` is how long rank 0 has waited for the others.
pub fn for_job(report: &Report, wait: Option<Duration>) -> Vec<String> {
    let mut advice = absent_ranks(report, wait.unwrap_or_default());
    advice.extend(broken_links(report));
    advice.extend(hosts_that_accept_no_connections(report));
    advice.extend(slow_links(report));
    for rank in report.first_ranks() {
        advice.extend(rank.host_advice.iter().map(|advice| format!("on host {}, {advice}", rank.host)));
    }
    let hosts: Option<Vec<u32>> = report.ranks.iter().map(|rank| Some(rank.first_on_host? as u32)).collect();
    if let Some(hosts) = hosts
        && let Some(on_order) = rank_order::advice(&hosts)
    {
        advice.push(on_order);
    }
    advice
}

fn absent_ranks(report: &Report, wait: Duration) -> Vec<String> {
    let mut groups: Vec<(&Absence, Vec<usize>)> = Vec::new();
    for rank in &report.ranks {
        let Some(absence) = &rank.absence else { continue };
        match groups.iter_mut().find(|(other, _)| *other == absence) {
            Some((_, ranks)) => ranks.push(rank.rank),
            None => groups.push((absence, vec![rank.rank])),
        }
    }
    let first_host = &report.ranks[0].host;
    let advise = |(absence, ranks): (&Absence, Vec<usize>)| {
        let ranks = name_ranks(ranks.into_iter());
        match absence {
            Absence::NeverCame => format!(
                "{ranks} did not reach rank 0 within {} s; a rank that has started says why on its own stderr. Check that \
                 it has started, or raise --wait, and that it may connect to the job's port on host {first_host}. If it \
                 cannot be allowed to, put rank 0 on a host that accepts connections; without one, {USE_RELAY}",
                wait.as_secs_f64()
            ),
            Absence::NoLinkToRank0 => format!(
                "{ranks} reached the job's port on host {first_host}, but then no link to rank 0 could be opened from \
                 either side; {OPEN_PORTS}. If that is impossible, {USE_RELAY}"
            ),
            Absence::Failed(cause) => format!("{ranks} could not take part: {cause}"),
        }
    };
    groups.into_iter().map(advise).collect()
}

/// The first ranks of the sender's host and of the receiver's.
fn hosts_of(report: &Report, link: &Link) -> (Option<usize>, Option<usize>) {
    (report.ranks[link.from].first_on_host, report.ranks[link.to].first_on_host)
}

fn name_rank_and_host(report: &Report, rank: usize) -> String {
    format!("rank {rank} on host {}", report.ranks[rank].host)
}

/// The ranks of two hosts mostly share a fault, so each kind is reported only for the first link between them.
fn broken_links(report: &Report) -> Vec<String> {
    let mut reported = HashSet::new();
    let mut advice = Vec::new();
    for link in &report.links {
        let Some(problem) = &link.problem else { continue };
        let from = name_rank_and_host(report, link.from);
        let to = name_rank_and_host(report, link.to);
        let text = match problem {
            Problem::NoConnection if link.from < link.to => format!(
                "neither of {from} and {to} can connect to the other; {OPEN_PORTS} of at least one, or choose other \
                 interfaces with GXCL_SOCKET_IFNAME. If that is impossible, {USE_RELAY}"
            ),
            Problem::NoConnection | Problem::NotTested => continue,
            Problem::DropsLargePackets { bytes } => format!(
                "the path from {from} to {to} drops large packets: a message of {} bytes arrives, and one of {bytes} never \
                 does. Give both hosts an MTU that every switch and tunnel between them carries, or let ICMP through",
                bytes / 2
            ),
            Problem::Failed { message } => format!("the link from {from} to {to} failed: {message}"),
        };
        if reported.insert((hosts_of(report, link), discriminant(problem))) {
            advice.push(text);
        }
    }
    advice
}

/// Names the hosts that work only because they call their peers back.
fn hosts_that_accept_no_connections(report: &Report) -> Vec<String> {
    let mut dialers: BTreeMap<(&str, Dial), BTreeSet<String>> = BTreeMap::new();
    for link in &report.links {
        let can_call_back = report.link(link.to, link.from).dial == Some(Dial::Connected);
        if let Some(dial) = link.dial.filter(|&dial| dial != Dial::Connected && can_call_back) {
            let key = (report.ranks[link.to].host.as_str(), dial);
            dialers.entry(key).or_default().insert(report.ranks[link.from].host.clone());
        }
    }
    let advise = |((host, dial), dialers): ((&str, Dial), BTreeSet<String>)| {
        let dialers = name_all("host", &Vec::from_iter(dialers));
        format!(
            "{dialers} cannot connect to host {host} ({}), as if it were behind a firewall or NAT. These links work all \
             the same, since that host opens the connections; to put rank 0 there, {OPEN_PORTS}",
            dial.describe()
        )
    };
    dialers.into_iter().map(advise).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slowness {
    SharedCpus,
    TcpWithinHost,
    OneDirection { other_bytes_per_second: u64 },
    Bandwidth,
    Latency,
}

fn slowness(link: &Link, reverse: &Link) -> Option<Slowness> {
    let latency = link.latency_us?;
    let bandwidth = link.bandwidth_bytes_per_second?;
    let other_bytes_per_second = reverse.bandwidth_bytes_per_second.unwrap_or(bandwidth);
    // What both directions have in common is said for one of them.
    let is_first_direction = link.from < link.to;
    let is_slower_direction = (bandwidth, link.from) < (other_bytes_per_second, link.to) || !reverse.reachable;
    match link.transport? {
        Transport::Shm => (is_first_direction && latency > SLOW_SHM_LATENCY_US).then_some(Slowness::SharedCpus),
        Transport::Tcp if link.address.is_some_and(|address| address.is_loopback()) => {
            is_first_direction.then_some(Slowness::TcpWithinHost)
        }
        _ if bandwidth * ASYMMETRY < other_bytes_per_second => Some(Slowness::OneDirection { other_bytes_per_second }),
        _ if !is_slower_direction => None,
        _ if bandwidth < SLOW_BYTES_PER_SECOND => Some(Slowness::Bandwidth),
        _ => (latency > SLOW_TCP_LATENCY_US).then_some(Slowness::Latency),
    }
}

fn slow_links(report: &Report) -> Vec<String> {
    let mut reported = HashSet::new();
    let mut advice = Vec::new();
    for link in &report.links {
        let Some(slowness) = slowness(link, report.link(link.to, link.from)) else { continue };
        if !reported.insert((hosts_of(report, link), discriminant(&slowness))) {
            continue;
        }
        let from = name_rank_and_host(report, link.from);
        let to = name_rank_and_host(report, link.to);
        let speed = megabits(link.bandwidth_bytes_per_second.unwrap_or(0));
        let seen_from_sender = format!("seen from rank {}, rank {}", link.from, link.to);
        advice.push(match slowness {
            Slowness::SharedCpus => {
                format!("{seen_from_sender} is slow to answer for shared memory; give each rank a CPU of its own")
            }
            Slowness::TcpWithinHost => {
                format!("{seen_from_sender} is on this host but reached by TCP; allow shm in GXCL_TRANSPORTS")
            }
            Slowness::OneDirection { other_bytes_per_second } => format!(
                "the link from {from} to {to} carries {speed} Mbit/s, but {} the other way, and a collective runs at the \
                 slower rate; look for traffic shaping, a slow uplink or a bad cable",
                megabits(other_bytes_per_second)
            ),
            Slowness::Bandwidth => format!(
                "the link from {from} to {to} carries {speed} Mbit/s, well under 1 Gbit/s; check the cable, or choose \
                 another interface with GXCL_SOCKET_IFNAME"
            ),
            Slowness::Latency => format!(
                "{from} and {to} are over 0.5 ms apart, as on Wi-Fi or a VPN; every small collective will pay that"
            ),
        });
    }
    advice
}
