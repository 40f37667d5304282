//! The dependency graph of one group while it runs. The `order` module builds it.
//!
//! A node is one call, or several that count as one, such as a collective on several ranks of this process. The
//! operations of a node are blocked until all its predecessors have completed. The graph can span communicators that
//! different threads poll, so it has a lock of its own.
//!
//! A CUDA graph runs a group again and again. So the counters are never reset, and each operation knows which run it
//! belongs to.

use super::shared_state::SharedState;
use crate::error::{Error, Result, error};
use crate::health::deadlock::GroupNode;
use crate::sys::lock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

static GRAPHS_MADE: AtomicU64 = AtomicU64::new(0);

pub struct DependencyGraph {
    /// No other graph of the process ever has this number.
    id: u64,
    nodes: Mutex<Vec<Node>>,
    /// The copies that some calls read in place of their inputs, sorted by address. They live as long as any operation
    /// of the group.
    snapshots: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Node {
    operations: u64,
    predecessors: Vec<usize>,
    successors: Vec<usize>,
    completed_operations: u64,
    completed_predecessors: u64,
    blocked: Vec<BlockedOperation>,
    /// Set if a predecessor will never complete.
    failure: Option<Error>,
}

struct BlockedOperation {
    communicator: Arc<SharedState>,
    /// The operation's id in the communicator's queue.
    id: usize,
    run: u64,
}

impl Node {
    fn may_start(&self, run: u64) -> bool {
        self.completed_predecessors >= run * self.predecessors.len() as u64
    }
}

impl DependencyGraph {
    /// Each edge leads from the earlier node to the later one.
    pub fn new(node_count: usize, edges: &[(usize, usize)], mut snapshots: Vec<Vec<u8>>) -> Arc<Self> {
        let mut nodes: Vec<_> = (0..node_count).map(|_| Node::default()).collect();
        for &(earlier, later) in edges {
            nodes[earlier].successors.push(later);
            nodes[later].predecessors.push(earlier);
        }
        snapshots.sort_unstable_by_key(|snapshot| snapshot.as_ptr());
        Arc::new(Self { id: GRAPHS_MADE.fetch_add(1, Ordering::Relaxed), nodes: Mutex::new(nodes), snapshots })
    }

    /// Adds an operation of `communicator` to a node. All must be added before any runs.
    pub fn add_operation(self: &Arc<Self>, node: usize, communicator: Arc<SharedState>) -> DependencyNode {
        lock(&self.nodes)[node].operations += 1;
        DependencyNode { graph: self.clone(), node, communicator, run: 1, is_complete: false }
    }
}

/// One operation's place in the graph. Dropping it before [`Self::complete`] fails the operations that wait for it.
pub struct DependencyNode {
    graph: Arc<DependencyGraph>,
    node: usize,
    communicator: Arc<SharedState>,
    /// Counts from 1.
    run: u64,
    is_complete: bool,
}

impl DependencyNode {
    /// Returns whether the operation has to wait. If so, [`SharedState::release`] is called with `id` when it may run.
    pub fn block_until_ready(&self, id: usize) -> Result<bool> {
        let node = &mut lock(&self.graph.nodes)[self.node];
        if node.may_start(self.run) {
            return Ok(false);
        }
        if let Some(failure) = &node.failure {
            return Err(failure.clone());
        }
        node.blocked.push(BlockedOperation { communicator: self.communicator.clone(), id, run: self.run });
        Ok(true)
    }

    /// Releases the operations that were waiting only for this one.
    pub fn complete(mut self) {
        self.is_complete = true;
        let mut nodes = lock(&self.graph.nodes);
        let node = &mut nodes[self.node];
        node.completed_operations += 1;
        if !node.completed_operations.is_multiple_of(node.operations) {
            return;
        }
        for index in 0..node.successors.len() {
            let successor = nodes[self.node].successors[index];
            let successor = &mut nodes[successor];
            successor.completed_predecessors += 1;
            if successor.blocked.first().is_some_and(|blocked| successor.may_start(blocked.run)) {
                for blocked in successor.blocked.drain(..) {
                    blocked.communicator.release(blocked.id, &self.communicator);
                }
            }
        }
    }

    /// Fails the operations that depend on this one, which would otherwise run on data that never came.
    pub fn abandon(&self) {
        let mut nodes = lock(&self.graph.nodes);
        if nodes[self.node].successors.is_empty() {
            return;
        }
        let rank = self.communicator.rank;
        let cause = self.communicator.check().err().unwrap_or_else(|| error!(InvalidUsage, "it was cancelled"));
        let failure = Error::new(
            cause.kind(),
            format_args!(
                "a call shares memory with an earlier call of its group, which failed on rank {rank}: {cause}"
            ),
        );
        for index in 0..nodes[self.node].successors.len() {
            let successor = nodes[self.node].successors[index];
            let successor = &mut nodes[successor];
            successor.failure.get_or_insert_with(|| failure.clone());
            for blocked in successor.blocked.drain(..) {
                blocked.communicator.fail_and_wake(failure.clone());
            }
        }
    }

    /// Names the operation's node for the deadlock search.
    pub fn name(&self) -> GroupNode {
        GroupNode { graph: self.graph.id, run: self.run, node: self.node }
    }

    /// Names the nodes that the operation still waits for.
    pub fn incomplete_predecessors(&self) -> Vec<GroupNode> {
        let nodes = lock(&self.graph.nodes);
        let mut incomplete = Vec::new();
        for &node in &nodes[self.node].predecessors {
            if nodes[node].completed_operations < self.run * nodes[node].operations {
                incomplete.push(GroupNode { node, ..self.name() });
            }
        }
        incomplete
    }

    /// The same operation's place in another run of the group.
    pub fn for_run(&self, run: u64) -> Self {
        Self {
            graph: self.graph.clone(),
            node: self.node,
            communicator: self.communicator.clone(),
            run,
            is_complete: false,
        }
    }

    /// Whether a buffer that starts at `address` is one of the group's snapshots, and not the caller's memory.
    pub fn is_snapshot(&self, address: usize) -> bool {
        self.graph.snapshots.binary_search_by_key(&address, |snapshot| snapshot.as_ptr() as usize).is_ok()
    }

    /// The count of operations in the whole graph.
    pub fn operations_in_graph(&self) -> usize {
        lock(&self.graph.nodes).iter().map(|node| node.operations as usize).sum()
    }
}

impl Drop for DependencyNode {
    fn drop(&mut self) {
        if !self.is_complete {
            self.abandon();
        }
    }
}
