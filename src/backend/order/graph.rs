//! Builds the dependency graph of a group whose calls share memory.
//!
//! Calls that match each other cannot wait for each other, so they form one node: a send to self with its receive, and
//! one collective on several ranks of this process. A first search for conflicts says which calls need a snapshot of
//! their input. A second search, with the snapshots in place, gives the edges.
//!
//! An edge usually leads from the call that was made first. The exception is a thread that drives several ranks of one
//! communicator, and makes its calls rank by rank: A0, B0, A1, B1, where A and B are collectives and 0 and 1 ranks. The
//! nodes are then A and B. If B0 and A1 share memory, B0 was made first, but every rank runs A before B. Such an edge is
//! *reversed*: it follows the order of the collectives, from A to B.
#![allow(unsafe_code)]

use super::access::{Access, list_accesses};
use super::conflicts::{Conflict, Hazard, all_calls_conflicting_with, find_conflicts};
use super::group::{GroupCall, GroupMember};
use super::self_sends::turn_into_copies;
use super::snapshots::Snapshots;
use crate::backend::dependencies::DependencyGraph;
use crate::backend::operation::Call;
use crate::error::{Result, error};
use crate::types::FastMap;

/// Names a collective across the ranks that make it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct CollectiveName {
    communicator: Option<[u8; 16]>,
    number: u64,
}

/// What the search has found in a list of calls.
struct Analysis {
    /// The node of each call. A node has the index of one of its calls.
    nodes: Vec<usize>,
    /// The name of each call that is a collective.
    names: Vec<Option<CollectiveName>>,
    accesses: Vec<Access>,
    conflicts: Vec<Conflict>,
}

/// Also replaces the sends to self by copies. After an error the calls must be dropped unrun.
pub fn add_dependencies(calls: &mut Vec<GroupCall>, members: &[GroupMember]) -> Result<()> {
    let mut analysis = Analysis::of(calls, members);
    let mut snapshots = Snapshots::default();
    let needs_snapshot = analysis.overwritten_readers();
    if needs_snapshot.contains(&true) {
        // SAFETY: the graph gets the snapshots below, and every operation keeps the graph.
        *calls =
            unsafe { insert_snapshots(std::mem::take(calls), members, &analysis, &needs_snapshot, &mut snapshots) }?;
        analysis = Analysis::of(calls, members);
    }
    let edges = analysis.edges();
    analysis.refuse_cycle(&edges, calls, members)?;

    let graph = DependencyGraph::new(calls.len(), &edges, snapshots.into_memory());
    turn_into_copies(calls);
    for (call, &node) in calls.iter_mut().zip(&analysis.nodes) {
        if call.counterpart.is_none() {
            call.operation.dependencies = Some(graph.add_operation(node, members[call.member].shared.clone()));
        }
    }
    calls.retain(|call| call.counterpart.is_none());
    Ok(())
}

/// # Safety
/// As for [`Snapshots::redirect`].
unsafe fn insert_snapshots(
    calls: Vec<GroupCall>,
    members: &[GroupMember],
    analysis: &Analysis,
    needs_snapshot: &[bool],
    snapshots: &mut Snapshots,
) -> Result<Vec<GroupCall>> {
    let mut last_writers = vec![None; calls.len()];
    for conflict in analysis.conflicts.iter().filter(|conflict| conflict.hazard == Hazard::ReadAfterWrite) {
        last_writers[conflict.later] = last_writers[conflict.later].max(Some(conflict.earlier));
    }
    let mut with_copies = Vec::new();
    let mut new_indices = Vec::new();
    for (index, mut call) in calls.into_iter().enumerate() {
        if needs_snapshot[index] {
            // SAFETY: the caller keeps the snapshots.
            with_copies.extend(unsafe { snapshots.redirect(&mut call, members, last_writers[index]) }?);
        }
        new_indices.push(with_copies.len());
        with_copies.push(call);
    }
    for call in &mut with_copies {
        call.counterpart = call.counterpart.map(|index| new_indices[index]);
    }
    Ok(with_copies)
}

impl Analysis {
    fn of(calls: &[GroupCall], members: &[GroupMember]) -> Self {
        let mut next_numbers: Vec<_> = members.iter().map(|member| member.ordered_calls_issued).collect();
        let mut first_calls = FastMap::default();
        let mut names = vec![None; calls.len()];
        let mut nodes = Vec::with_capacity(calls.len());
        for (index, call) in calls.iter().enumerate() {
            let shared = &members[call.member].shared;
            if call.operation.call.runs_in_order() {
                let name = CollectiveName { communicator: shared.id(), number: next_numbers[call.member] };
                next_numbers[call.member] += 1;
                names[index] = Some(name);
                nodes.push(*first_calls.entry(name).or_insert(index));
            } else {
                nodes.push(call.counterpart.map_or(index, |counterpart| counterpart.min(index)));
            }
        }
        let mut accesses = Vec::new();
        list_accesses(calls, members, &mut accesses);
        let conflicts = find_conflicts(&accesses);
        let positions = matching_positions(calls);
        for &Conflict { earlier, later, .. } in &conflicts {
            let is_its_turn = positions[earlier] == positions[later];
            if is_its_turn && receives_its_own_buffer(&calls[earlier], &calls[later], members) {
                nodes[later] = nodes[earlier];
            }
        }
        Self { nodes, names, accesses, conflicts }
    }

    /// Whether both calls are collectives of one communicator, which run in their sequence whatever memory they share.
    fn are_in_one_sequence(&self, one: usize, other: usize) -> bool {
        matches!((self.names[one], self.names[other]), (Some(a), Some(b)) if a.communicator == b.communicator)
    }

    /// Whether the call that was made later comes first in its communicator's sequence. That happens where a thread
    /// makes all of one rank's collectives before the next rank's.
    fn is_reversed(&self, earlier: usize, later: usize) -> bool {
        self.are_in_one_sequence(earlier, later) && self.names[earlier] > self.names[later]
    }

    /// For each call, whether a later one overwrites its input and has no other reason to wait for it.
    fn overwritten_readers(&self) -> Vec<bool> {
        let is_within_node = |conflict: &Conflict| self.nodes[conflict.earlier] == self.nodes[conflict.later];
        let mut is_overwritten = vec![false; self.nodes.len()];
        for of_one_pair in self.conflicts.chunk_by(|a, b| (a.earlier, a.later) == (b.earlier, b.later)) {
            let conflict = &of_one_pair[0];
            let only_overwrites = of_one_pair.iter().all(|conflict| conflict.hazard == Hazard::WriteAfterRead);
            if only_overwrites
                && !is_within_node(conflict)
                && !self.are_in_one_sequence(conflict.earlier, conflict.later)
            {
                is_overwritten[conflict.earlier] = true;
            }
        }
        // A snapshot of what the call's own node writes would have to come both before and after that node.
        for conflict in &self.conflicts {
            if conflict.hazard == Hazard::ReadAfterWrite && is_within_node(conflict) {
                is_overwritten[conflict.later] = false;
            }
        }
        is_overwritten
    }

    /// Each edge leads from the node that must complete first.
    fn edges(&self) -> Vec<(usize, usize)> {
        let mut edges = Vec::new();
        let mut add_edge = |one: usize, other: usize| {
            let earlier = one.min(other);
            let later = one.max(other);
            let (first, second) = if self.is_reversed(earlier, later) { (later, earlier) } else { (earlier, later) };
            if self.nodes[first] != self.nodes[second] {
                edges.push((self.nodes[first], self.nodes[second]));
            }
        };
        let mut is_in_reversed_pair = vec![false; self.nodes.len()];
        for &Conflict { earlier, later, .. } in &self.conflicts {
            add_edge(earlier, later);
            if self.is_reversed(earlier, later) {
                is_in_reversed_pair[earlier] = true;
                is_in_reversed_pair[later] = true;
            }
        }
        // The search leaves out conflicts that are implied by transitivity. A reversed edge breaks such a chain, so its
        // two calls get an edge for each of their conflicts.
        for call in (0..self.nodes.len()).filter(|&call| is_in_reversed_pair[call]) {
            for other in all_calls_conflicting_with(call, &self.accesses) {
                add_edge(call, other);
            }
        }
        edges.sort_unstable();
        edges.dedup();
        edges
    }

    /// Fails if the edges, together with the order of each rank's collectives, leave some call unable to start.
    fn refuse_cycle(&self, edges: &[(usize, usize)], calls: &[GroupCall], members: &[GroupMember]) -> Result<()> {
        const CALLS_SHOWN: usize = 4;
        let mut all_edges = edges.to_vec();
        let mut last_collectives = vec![None; members.len()];
        for (call, &node) in calls.iter().zip(&self.nodes).filter(|(call, _)| call.operation.call.runs_in_order()) {
            if let Some(before) = last_collectives[call.member].replace(node) {
                all_edges.push((before, node));
            }
        }
        let is_stuck = nodes_on_or_behind_cycles(calls.len(), &all_edges);
        let stuck_calls = calls.iter().zip(&self.nodes).filter(|&(_, &node)| is_stuck[node]);
        let shown: Vec<_> = stuck_calls.map(|(call, _)| call).take(CALLS_SHOWN).collect();
        let Some(first) = shown.first() else { return Ok(()) };
        let names = shown.iter().map(|call| call.operation.call.to_string()).collect::<Vec<_>>().join(", ");
        Err(members[first.member].shared.with_rank_context(error!(
            InvalidUsage,
            "calls of this group share memory, and so wait for each other in a cycle, among them {names}; reorder the \
             calls, or give them separate buffers"
        )))
    }
}

/// For each send and receive, how many earlier ones of the group have the same two ranks and tag. Messages keep their
/// order, so a send can match only the receive that has the same position.
fn matching_positions(calls: &[GroupCall]) -> Vec<usize> {
    let mut counts = FastMap::default();
    let mut positions = vec![0; calls.len()];
    for (call, position) in calls.iter().zip(&mut positions) {
        let (is_send, peer, tag) = match &call.operation.call {
            Call::Send(send) => (true, Some(send.to), send.tag),
            Call::Receive(receive) => (false, receive.from, receive.tag),
            _ => continue,
        };
        let count = counts.entry((call.member, is_send, peer, tag)).or_insert(0);
        *position = *count;
        *count += 1;
    }
    positions
}

/// Whether a rank of this process receives into the very buffer that another sends it. The two then count as one.
fn receives_its_own_buffer(earlier: &GroupCall, later: &GroupCall, members: &[GroupMember]) -> bool {
    let (Call::Receive(receive), Call::Send(send)) = (&earlier.operation.call, &later.operation.call) else {
        return false;
    };
    let receiver = &members[earlier.member].shared;
    let sender = &members[later.member].shared;
    let do_match = receiver.id() == sender.id()
        && receiver.rank != sender.rank
        && send.to == receiver.rank
        && receive.from.is_none_or(|from| from == sender.rank)
        && send.tag == receive.tag;
    do_match && send.buffer.view().address() == receive.buffer.view().address()
}

/// Removes nodes without predecessors until none is left to remove, and says for each node whether it remains.
fn nodes_on_or_behind_cycles(node_count: usize, edges: &[(usize, usize)]) -> Vec<bool> {
    let mut successors = vec![Vec::new(); node_count];
    let mut predecessor_counts = vec![0usize; node_count];
    for &(earlier, later) in edges {
        successors[earlier].push(later);
        predecessor_counts[later] += 1;
    }
    let mut ready: Vec<_> = (0..node_count).filter(|&node| predecessor_counts[node] == 0).collect();
    while let Some(node) = ready.pop() {
        for &successor in &successors[node] {
            predecessor_counts[successor] -= 1;
            if predecessor_counts[successor] == 0 {
                ready.push(successor);
            }
        }
    }
    predecessor_counts.into_iter().map(|count| count > 0).collect()
}
