//! One search of the snapshots at hand, from the operations of this process.

use super::description::{describe, error_for};
use super::graph::{Callers, WaitGraph};
use super::rules::{Event, Rules};
use super::snapshot::{ProcessSnapshot, RankId, RankSnapshot};
use crate::error::Error;
use crate::types::FastMap;
use std::collections::BTreeSet;

/// The index of this process among the snapshots of a search.
const OWN_PROCESS: usize = 0;

#[derive(Default)]
pub struct Findings {
    /// The ranks of this process that have an operation which can never complete.
    pub errors: FastMap<RankId, Error>,
    /// A cycle that another thread could still end, if an operation of this process is on one or waits for one.
    pub warning: Option<Warning>,
    /// For each rank of this process, the peers that its operations wait for.
    pub awaited_peers: FastMap<RankId, BTreeSet<usize>>,
    /// The ranks that operations of other processes wait for, and of which there is no snapshot. The nearest come
    /// first.
    pub unknown_ranks: Vec<RankId>,
    /// The indexes of the other snapshots that the operations of this process depend on.
    pub relevant_processes: BTreeSet<usize>,
    /// How much work the search was.
    pub event_count: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Warning {
    pub description: String,
    /// This process is on the cycle, and not merely behind it.
    pub is_member: bool,
}

/// The snapshot of this process comes first. `remote_host_of` is given a rank and the host name in its snapshot, and
/// names the host unless it is this one.
pub fn search(processes: &[&ProcessSnapshot], remote_host_of: impl Fn(RankId, &str) -> Option<String>) -> Findings {
    let rules = Rules::new(processes);
    let roots = roots_of(processes[OWN_PROCESS]);
    let graph = WaitGraph::new(&rules, roots.iter().copied());
    let mut findings = Findings { event_count: graph.events().len(), ..Findings::default() };
    note_dependencies(&rules, &graph, &mut findings);
    let describe_cycle = |cycle: &[Event]| {
        describe(&rules, cycle, |rank| remote_host_of(rank, &processes[rules.process_of(rank)?].host_name))
    };

    let mut finder = graph.cycle_finder(Callers::AnyThread);
    for &root in &roots {
        if let Event::Completion { rank, .. } = root
            && !findings.errors.contains_key(&rank)
            && let Some(index) = finder.cycle_behind(root)
        {
            let cycle = &finder.cycles[index];
            findings.errors.insert(rank, error_for(cycle, &describe_cycle(cycle)));
        }
    }
    if !findings.errors.is_empty() {
        return findings;
    }

    let mut finder = graph.cycle_finder(Callers::UsualThread);
    for &root in &roots {
        finder.cycle_behind(root);
    }
    let is_own = |event: &Event| event.rank().is_some_and(|rank| rules.process_of(rank) == Some(OWN_PROCESS));
    let own_cycle = finder.cycles.iter().find(|cycle| cycle.iter().any(is_own));
    if let Some(cycle) = own_cycle.or(finder.cycles.first()) {
        findings.warning = Some(Warning { description: describe_cycle(cycle), is_member: own_cycle.is_some() });
    }
    findings
}

/// Lists the events of a process that anything else can be waiting for.
fn roots_of(process: &ProcessSnapshot) -> Vec<Event> {
    let mut roots = Vec::new();
    for snapshot in &process.ranks {
        for operation in 0..snapshot.queue.operations.len() {
            if may_hold_up_others(snapshot, operation) {
                roots.push(Event::Completion { rank: snapshot.id, operation });
            }
        }
    }
    for wait in &process.request_waits {
        roots.push(Event::ThreadReturn { process: OWN_PROCESS, thread: wait.thread });
    }
    roots
}

/// A send or a receive of a request holds up nothing, unless its group has an order or a thread waits for it.
fn may_hold_up_others(snapshot: &RankSnapshot, index: usize) -> bool {
    let operation = &snapshot.queue.operations[index];
    let is_collective = index < snapshot.queue.collective_ends.len();
    is_collective || operation.request.is_none() || operation.group_node.is_some()
}

/// Finds whose snapshots to fetch, and whose to pass on.
fn note_dependencies(rules: &Rules, graph: &WaitGraph, findings: &mut Findings) {
    let mut unknown_ranks = BTreeSet::new();
    for &event in graph.events() {
        let Some(rank) = event.rank() else { continue };
        let Some(process) = rules.process_of(rank) else { continue };
        if process != OWN_PROCESS {
            findings.relevant_processes.insert(process);
        }
        for peer in rules.peers_awaited_by(event) {
            let process_of_peer = rules.process_of(peer);
            if process_of_peer == Some(OWN_PROCESS) {
                continue;
            }
            if process == OWN_PROCESS {
                findings.awaited_peers.entry(rank).or_default().insert(peer.rank);
            } else if process_of_peer.is_none() && unknown_ranks.insert(peer) {
                findings.unknown_ranks.push(peer);
            }
        }
    }
}
