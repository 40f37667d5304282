//! Describes a rank's outstanding operations to the deadlock search.

use super::engines::Engines;
use crate::backend::operation::{Call, ExchangeCall, Operation};
use crate::backend::queue::Queue;
use crate::health::deadlock::{
    CallName, OperationSnapshot, ProgressMark, QueueSnapshot, StalledRank, TransferSnapshot,
};
use crate::health::{CollectiveState, Monitor, PeerWait};

/// The host does not know how many calls a direct launch has after the one that is running, but they are fewer than this.
pub const MAX_CALLS_IN_LAUNCH: u64 = u16::MAX as u64;

pub struct StalledHostRank<'a> {
    pub engines: &'a Engines,
    pub queue: &'a Queue,
    pub monitor: &'a Monitor,
    pub collective_state: CollectiveState,
    /// Whether the communicator's calls wait until they are complete.
    pub is_blocking: bool,
}

impl StalledHostRank<'_> {
    /// Whether the calling thread waits for the current call. It does not on a device rank, whose proxy thread runs the
    /// operations, nor during an overlapped exchange.
    fn call_blocks_thread(&self) -> bool {
        let is_overlapped = matches!(
            self.queue.call_of_current_collective(),
            Some(Call::Exchange(ExchangeCall { reporter: Some(_), .. }))
        );
        self.is_blocking && self.engines.staging.is_none() && !is_overlapped
    }
}

impl StalledRank for StalledHostRank<'_> {
    fn operations_issued(&self) -> u64 {
        self.queue.pushed_count()
    }

    fn outstanding_operations(&self) -> usize {
        self.queue.operation_count() + usize::from(self.engines.is_in_direct_launch())
    }

    fn snapshot(&self) -> Option<QueueSnapshot> {
        if self.queue.has_unposted_transfers() {
            return None;
        }
        let p2p = &self.engines.p2p;
        let transfers = p2p.transfer_snapshots(self.queue);
        let mut snapshot = QueueSnapshot {
            links: p2p.link_snapshots(),
            has_any_source_receive: p2p.has_any_source_receive(),
            call_blocks_thread: self.call_blocks_thread() && self.queue.has_current_call(),
            ..QueueSnapshot::default()
        };
        // The collective that has begun is in the flight recorder already.
        let collectives_begun = self.engines.membership.fabric.own_status().flight_recorder.collectives_begun();
        // A vote during init is not in the recorder, so the subtraction fails. No snapshot is needed then, since a vote
        // cannot be part of a deadlock.
        let is_in_collective = self.collective_state == CollectiveState::Collective;
        let mut collective_end = collectives_begun.checked_sub(is_in_collective.into())?;
        for id in self.queue.operation_ids() {
            let operation = self.queue.operation(id);
            if operation.call.runs_in_order() {
                collective_end += operation.call.sequence_numbers();
                snapshot.collective_ends.push(collective_end);
            }
            snapshot.operations.push(operation_snapshot(operation, transfers.get(&id).copied()));
        }
        if let Some(kernels) = self.engines.kernels() {
            kernels.add_to_snapshot(self.queue, &mut snapshot);
        }
        Some(snapshot)
    }

    fn collective_awaits_only_peers(&self) -> bool {
        self.engines.staging.is_none() && matches!(self.queue.call_of_current_collective(), Some(Call::Collective(_)))
    }

    fn quiet_mark(&self, peer_wait: &PeerWait) -> Option<ProgressMark> {
        self.monitor.quiet_mark(peer_wait)
    }
}

fn operation_snapshot(operation: &Operation, transfer: Option<TransferSnapshot>) -> OperationSnapshot {
    let call = match &operation.call {
        Call::Collective(call) => CallName::Collective(call.get().descriptor),
        Call::Send(send) => CallName::Transfer(send.message()),
        Call::Receive(receive) => CallName::Transfer(receive.message()),
        other => CallName::Other(other.to_string()),
    };
    let dependencies = operation.dependencies.as_ref();
    OperationSnapshot {
        call,
        request: operation.request.as_ref().map(|request| request.id()),
        group_node: dependencies.map(|node| node.name()),
        predecessors: dependencies.map(|node| node.incomplete_predecessors()).unwrap_or_default(),
        transfer,
    }
}
