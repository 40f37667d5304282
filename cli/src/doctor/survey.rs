//! Rank 0's work: it has the ranks measure their hosts, dial each other, and test each link.
//!
//! Only one measurement runs at a time, so that no two share a link or a CPU.

use super::agent::{self, Reply, Request};
use super::arrivals;
use super::control::{Control, PIECE_LIMIT, describe_error};
use super::dial::Dial;
use super::host::Findings;
use super::link_test::{FIRST_BYTES, Failure, Outcome, Role};
use super::progress::Progress;
use super::report::{Absence, Link, Problem, Rank, Report, VERSION};
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

/// Every request has shorter limits of its own, so only a rank that hangs reaches this one.
const REPLY_LIMIT: Duration = Duration::from_secs(120);
/// No packet is larger, so a stall at a larger message has some other cause.
const MAX_PACKET_BYTES: usize = 64 << 10;

pub fn run(rank_count: usize, own_findings: Findings) -> Report {
    let mut survey = Survey::default();
    let mut findings = vec![Ok(own_findings)];
    survey.controls.push(None);
    for arrival in arrivals::wait_for_ranks(rank_count, &survey.progress) {
        let (control, found) = match arrival {
            Ok((control, found)) => (Some(control), Ok(found)),
            Err(absence) => (None, Err(absence)),
        };
        survey.controls.push(control);
        findings.push(found);
    }
    let cpus_by_host = survey.add_ranks(findings);
    survey.measure_memory(cpus_by_host);
    survey.dial_other_hosts();
    let links = survey.test_links();
    for control in survey.controls.iter().flatten() {
        // A rank that does not get this has been lost, and ends by itself.
        let _ = control.send(&Request::Finish, PIECE_LIMIT);
    }
    Report { version: VERSION, ranks: survey.ranks, links, advice: Vec::new() }
}

#[derive(Default)]
struct Survey {
    ranks: Vec<Rank>,
    /// Rank 0 has none, and neither has an absent rank.
    controls: Vec<Option<Control>>,
    /// Rank 0 carries out its own request when it collects the reply, so that the others work at the same time.
    own_request: Option<Request>,
    /// The key is the dialing rank and the dialed one.
    dials: BTreeMap<(usize, usize), Dial>,
    /// The paths that drop large packets, by the first ranks of the sending and the receiving host.
    lossy_paths: BTreeMap<(Option<usize>, Option<usize>), Problem>,
    progress: Progress,
}

/// Requests and replies. A rank that fails to take part is absent from then on.
impl Survey {
    fn present_ranks(&self) -> Vec<usize> {
        self.ranks.iter().filter(|rank| rank.absence.is_none()).map(|rank| rank.rank).collect()
    }

    fn mark_absent(&mut self, rank: usize, error: &anyhow::Error) {
        self.controls[rank] = None;
        self.ranks[rank].absence = Some(Absence::Failed(describe_error(error, rank)));
    }

    fn request(&mut self, rank: usize, request: Request) {
        if rank == 0 {
            self.own_request = Some(request);
        } else if let Some(control) = &self.controls[rank]
            && let Err(error) = control.send(&request, PIECE_LIMIT)
        {
            self.mark_absent(rank, &error);
        }
    }

    /// Rank 0 does its work only here. So if it works together with other ranks, its reply must be collected first.
    fn reply<T: DeserializeOwned>(&mut self, rank: usize) -> Result<T, Problem> {
        let reply: Reply = if rank == 0 {
            agent::carry_out(self.own_request.take().expect("a reply follows a request"))
        } else {
            let control = self.controls[rank].as_ref().ok_or(Problem::NotTested)?;
            match control.receive(REPLY_LIMIT) {
                Ok(reply) => reply,
                Err(error) => {
                    self.mark_absent(rank, &error);
                    return Err(Problem::NotTested);
                }
            }
        };
        let value = reply.and_then(|value| serde_json::from_value(value).map_err(|error| error.to_string()));
        value.map_err(|message| Problem::Failed { message: format!("on rank {rank}: {message}") })
    }

    fn ask<T: DeserializeOwned>(&mut self, rank: usize, request: Request) -> Result<T, Problem> {
        self.request(rank, request);
        self.reply(rank)
    }
}

/// The hosts.
impl Survey {
    /// Groups the ranks by host. It returns the CPUs of each host's ranks together, by the first of those ranks.
    fn add_ranks(&mut self, findings: Vec<Result<Findings, Absence>>) -> BTreeMap<usize, BTreeSet<usize>> {
        let mut first_rank_by_identity = BTreeMap::new();
        let mut hosts_by_name: BTreeMap<String, usize> = BTreeMap::new();
        let mut cpus_by_host: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for (rank, found) in findings.into_iter().enumerate() {
            let found = match found {
                Ok(found) => found,
                Err(absence) => {
                    let host = format!("unknown#{rank}");
                    self.ranks.push(Rank { rank, host, absence: Some(absence), ..Rank::default() });
                    continue;
                }
            };
            let first = *first_rank_by_identity.entry(found.identity).or_insert(rank);
            cpus_by_host.entry(first).or_default().extend(found.cpus);
            let host = if first < rank {
                self.ranks[first].host.clone()
            } else {
                let count = hosts_by_name.entry(found.name.clone()).or_default();
                *count += 1;
                if *count == 1 { found.name } else { format!("{}#{count}", found.name) }
            };
            self.ranks.push(Rank {
                rank,
                host,
                memory_bytes: found.memory_bytes,
                gpus: found.gpus,
                first_on_host: Some(first),
                facts: found.facts,
                host_advice: found.advice,
                ..Rank::default()
            });
        }
        cpus_by_host
    }

    fn measure_memory(&mut self, cpus_by_host: BTreeMap<usize, BTreeSet<usize>>) {
        for (first, cpus) in cpus_by_host {
            self.progress.begin(format!("measuring the memory of rank {first}'s host"));
            let request = Request::MeasureMemory { cpus: cpus.into_iter().collect() };
            let bandwidth = self.ask(first, request).unwrap_or(None);
            for rank in self.ranks.iter_mut().filter(|rank| rank.first_on_host == Some(first)) {
                rank.memory_bandwidth_bytes_per_second = bandwidth;
            }
        }
    }

    fn spans_hosts(&self, one: usize, other: usize) -> bool {
        self.ranks[one].first_on_host != self.ranks[other].first_on_host
    }
}

/// The links.
impl Survey {
    /// Has each rank dial all ranks on other hosts. A rank that fails at this leaves its dials unknown.
    fn dial_other_hosts(&mut self) {
        let present = self.present_ranks();
        if !present.iter().any(|&rank| self.spans_hosts(0, rank)) {
            return;
        }
        self.progress.begin("connecting each rank to each other".to_owned());
        let mut addresses: Vec<Vec<SocketAddr>> = Vec::new();
        for &rank in &present {
            addresses.push(self.ask(rank, Request::Listen).unwrap_or_default());
        }
        for &from in &present {
            let mut peers = addresses.clone();
            for (&to, addresses) in present.iter().zip(&mut peers) {
                if !self.spans_hosts(from, to) {
                    addresses.clear();
                }
            }
            self.request(from, Request::Dial { peers });
        }
        for &from in &present {
            let outcomes: Vec<Option<Dial>> = self.reply(from).unwrap_or_default();
            for (&to, outcome) in present.iter().zip(outcomes) {
                if let Some(dial) = outcome {
                    self.dials.insert((from, to), dial);
                }
            }
        }
    }

    fn test_links(&mut self) -> Vec<Link> {
        let rank_count = self.ranks.len();
        let link_count = rank_count * (rank_count - 1);
        let mut links = Vec::new();
        for from in 0..rank_count {
            for to in (0..rank_count).filter(|&to| to != from) {
                let number = links.len() + 1;
                self.progress.begin(format!("testing link {number} of {link_count}, rank {from} to rank {to}"));
                let mut link = Link { from, to, dial: self.dials.get(&(from, to)).copied(), ..Link::default() };
                link.problem = self.test(&mut link).err();
                link.reachable = link.problem.is_none();
                links.push(link);
            }
        }
        links
    }

    /// Fills in the link's figures, as far as they can be measured.
    fn test(&mut self, link: &mut Link) -> Result<(), Problem> {
        let Link { from, to, .. } = *link;
        if self.ranks[from].absence.is_some() || self.ranks[to].absence.is_some() {
            return Err(Problem::NotTested);
        }
        let may_dial = |dialer, dialed| self.dials.get(&(dialer, dialed)).is_none_or(|&dial| dial == Dial::Connected);
        let id_maker = match (may_dial(from, to), may_dial(to, from)) {
            (true, _) => to,
            (false, true) => from,
            (false, false) => return Err(Problem::NoConnection),
        };
        // Every further pair of ranks on these hosts would take seconds to show the same.
        let path = (self.ranks[from].first_on_host, self.ranks[to].first_on_host);
        if let Some(problem) = self.lossy_paths.get(&path) {
            return Err(problem.clone());
        }

        let mut outcome = self.run_link_test(from, to, id_maker)?;
        let first_failure = outcome.failure.clone();
        // A short outage or a stopped process also makes a message stall, but not twice at the same size.
        if matches!(first_failure, Some(Failure::Stalled { .. })) {
            outcome = self.run_link_test(from, to, id_maker)?;
        }
        link.transport = outcome.transport;
        link.address = outcome.address;
        link.latency_us = outcome.latency_us;
        link.bandwidth_bytes_per_second = outcome.bytes_per_second;
        let has_repeated = outcome.failure == first_failure;
        match outcome.failure {
            None => Ok(()),
            Some(Failure::Stalled { bytes }) if has_repeated && bytes > FIRST_BYTES && bytes <= MAX_PACKET_BYTES => {
                let problem = Problem::DropsLargePackets { bytes };
                self.lossy_paths.insert(path, problem.clone());
                Err(problem)
            }
            Some(Failure::Stalled { bytes }) => {
                Err(Problem::Failed { message: format!("a message of {bytes} bytes did not arrive in time") })
            }
            Some(Failure::Other(cause)) => {
                let dialer = from + to - id_maker;
                let message =
                    format!("{cause} (in the test, rank {id_maker} was rank 0, and rank {dialer} was rank 1)");
                Err(Problem::Failed { message })
            }
        }
    }

    /// Returns the sender's outcome.
    fn run_link_test(&mut self, from: usize, to: usize, id_maker: usize) -> Result<Outcome, Problem> {
        let id: Vec<u8> = self.ask(id_maker, Request::MakeId { spans_hosts: self.spans_hosts(from, to) })?;
        let low = from.min(to);
        let high = from.max(to);
        for rank in [low, high] {
            let role = Role { is_sender: rank == from, has_made_id: rank == id_maker };
            self.request(rank, Request::TestLink { id: id.clone(), role });
        }
        // Both replies are collected even after an error, or a later request would get the one that was left.
        let of_low = self.reply::<Outcome>(low);
        let of_high = self.reply::<Outcome>(high);
        let of_low = of_low?;
        let of_high = of_high?;
        Ok(if low == from { of_low } else { of_high })
    }
}
