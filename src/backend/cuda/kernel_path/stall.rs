//! Explains a stalled kernel to `health`: whom it waits for, and whether that can still end.

use super::transfers::ProxiedTransfers;
use crate::backend::collectives::alltoallv_counts::BlockSize;
use crate::backend::cuda::commands::{AwaitedPeers, Lengths, StagingArea, TRANSFER_SLOTS};
use crate::backend::cuda::work::{Direction, GpuGroup};
use crate::backend::host::MAX_CALLS_IN_LAUNCH;
use crate::backend::queue::Queue;
use crate::backend::transfer::lengths_differ;
use crate::error::{Blame, Error, Result, error};
use crate::health::deadlock::{
    CallName, IdleDirection, OperationSnapshot, QueueSnapshot, TransferSnapshot, TransferWait,
};
use crate::health::{AwaitedPeer, CollectiveState, Fabric, PeerWait, WaitDescription, WaitReason};
use crate::schedule::links::HopTimeout;
use crate::transport::{ExitReason, LinkStatus};
use crate::types::{FastMap, Message};
use std::time::Duration;

/// The error for a kernel that neither moves nor says what it waits for.
pub fn silent_kernel(rank: usize, hop_budget: Duration) -> Error {
    error!(
        Timeout,
        "the kernel of rank {rank} has made no progress for {} ms; look for a CUDA error or a busy GPU, or raise \
         GXCL_HOP_BUDGET_MS",
        hop_budget.as_millis()
    )
}

/// Fails if the kernel has found that a peer sends another number of bytes than this rank expects.
pub fn check_lengths(area: &StagingArea, group: GpuGroup) -> Result<()> {
    let receiver = group.own_rank();
    for (member, sender) in group.ranks().enumerate() {
        if let Some(Lengths { sent, expected }) = area.message_mismatch(member) {
            return Err(lengths_differ(sender, sent, receiver, expected, 0));
        }
        if let Some(Lengths { sent, expected }) = area.block_mismatch(member) {
            let block = BlockSize { sender, sent_bytes: sent, receiver, expected_bytes: expected };
            block.check().map_err(|mismatch| mismatch.blaming(Blame::MismatchedSend(sender)))?;
        }
    }
    Ok(())
}

pub struct StalledKernel<'a> {
    pub fabric: &'a Fabric,
    pub area: &'a StagingArea,
    pub group: GpuGroup,
    pub awaited: AwaitedPeers,
    pub transfers: &'a ProxiedTransfers,
    pub is_direct: bool,
}

impl StalledKernel<'_> {
    fn awaited_in_collective(&self) -> impl Iterator<Item = usize> {
        self.group.peers().filter(|&member| self.awaited.in_collective(member))
    }

    fn awaited_directions(&self) -> impl Iterator<Item = Direction> {
        Direction::all_of(self.group).filter(|direction| self.awaited.in_direction(direction.index()))
    }

    fn message_of(&self, direction: Direction) -> Message {
        let (bytes, _) = self.area.awaited_message(direction.index());
        Message { is_send: direction.is_send, peer: Some(self.group.rank_of(direction.member)), bytes, tag: 0 }
    }

    pub fn describe_wait(&self, queue: &Queue, wait: &mut WaitDescription) {
        let hop_timeout = HopTimeout::new(1, wait.hop_budget_nanos);
        let link_status = LinkStatus::of_shared_memory(true);
        for peer in self.awaited_in_collective().map(|member| self.group.rank_of(member)) {
            wait.collective_state = CollectiveState::Collective;
            wait.add_collective_peer(peer, link_status, hop_timeout);
        }
        for direction in self.awaited_directions() {
            let peer = self.group.rank_of(direction.member);
            // A peer is listed once for all its sends and receives.
            if !wait.peer_waits.iter().any(|listed| listed.peer == peer && listed.message().is_some()) {
                let reason = WaitReason::Unmatched(self.message_of(direction));
                wait.peer_waits.push(PeerWait { peer, reason, link_status, hop_timeout, progress_count: None });
            }
        }
        if let Some(receive) = self.transfers.oldest_any_source_receive() {
            wait.any_source_receive = Some(queue.receive(receive).message());
        }
    }

    /// A kernel reports only the waits that are long, and those are for a peer to arrive.
    pub fn list_awaited(&self, awaited: &mut Vec<AwaitedPeer>) {
        let has_transfer = |member| self.awaited_directions().any(|direction| direction.member == member);
        let members = self.group.peers().filter(|&member| self.awaited.in_collective(member) || has_transfer(member));
        awaited.extend(members.map(|member| AwaitedPeer { peer: self.group.rank_of(member), has_arrived: false }));
    }

    /// A peer that dies while it sends lines leaves the kernel waiting for the rest, which it does without a report.
    pub fn death_of_a_peer(&self) -> Option<Error> {
        self.group.peers().map(|member| self.group.rank_of(member)).find_map(|peer| {
            let reason = self.fabric.status_table().exit_reason_of(self.fabric.segment.local_rank_of(peer))?;
            matches!(reason, ExitReason::Died).then(|| reason.into_error(peer))
        })
    }

    /// Returns the exit of a peer that the kernel needs.
    pub fn pending_error(&self) -> Option<Error> {
        let exit_error_of = |member| {
            let local_rank = self.fabric.segment.local_rank_of(self.group.rank_of(member));
            self.fabric.status_table().exit_error_of(local_rank)
        };
        let of_transfers = self.awaited_directions().map(|direction| direction.member);
        if let Some(error) = self.awaited_in_collective().chain(of_transfers).find_map(exit_error_of) {
            return Some(error);
        }
        // A receive from any source can still complete while one peer lives.
        self.transfers.oldest_any_source_receive()?;
        let exit_errors: Vec<_> = self.group.peers().map(exit_error_of).collect::<Option<_>>()?;
        Some(exit_errors.into_iter().next()?.with_context("no rank is left to receive from"))
    }

    pub fn add_to_snapshot(&self, queue: &Queue, snapshot: &mut QueueSnapshot) {
        if self.is_direct {
            self.add_collective_of_direct_launch(snapshot);
        }
        if !self.group.is_whole {
            return;
        }
        snapshot.has_any_source_receive |= self.transfers.oldest_any_source_receive().is_some();
        let indices: FastMap<_, _> = queue.operation_ids().zip(0..).collect();
        for direction in Direction::all_of(self.group) {
            let posted = self.transfers.posted(direction);
            if self.awaited.in_direction(direction.index()) {
                let transfer = Some(self.transfer_snapshot(direction));
                match posted {
                    Some(id) => snapshot.operations[indices[&id]].transfer = transfer,
                    None => {
                        snapshot.operations.push(operation_of(CallName::Transfer(self.message_of(direction)), transfer))
                    }
                }
            } else if posted.is_none() && !self.transfers.is_turn_of_any_source(direction) {
                snapshot.idle_directions.push(IdleDirection {
                    peer: self.group.rank_of(direction.member),
                    is_send: direction.is_send,
                    tiles: self.area.finished_tiles(direction.index()),
                    blocked_operation: self.transfers.next_waiting(direction).map(|id| indices[&id]),
                });
            }
        }
    }

    fn add_collective_of_direct_launch(&self, snapshot: &mut QueueSnapshot) {
        if self.awaited_in_collective().next().is_some()
            && let Some(latest) = self.fabric.own_status().flight_recorder.latest()
        {
            snapshot.operations.push(operation_of(CallName::Collective(latest.call), None));
            snapshot.collective_ends.push(latest.number + MAX_CALLS_IN_LAUNCH);
        }
    }

    fn transfer_snapshot(&self, direction: Direction) -> TransferSnapshot {
        let peer = self.group.rank_of(direction.member);
        let (_, tile) = self.area.awaited_message(direction.index());
        if direction.is_send {
            TransferSnapshot { peer, announcement: tile.checked_sub(TRANSFER_SLOTS as u64), awaits: TransferWait::Slot }
        } else {
            TransferSnapshot { peer, announcement: Some(tile), awaits: TransferWait::Tile }
        }
    }
}

/// Describes an operation of a direct launch, which depends on no other.
fn operation_of(call: CallName, transfer: Option<TransferSnapshot>) -> OperationSnapshot {
    OperationSnapshot { call, request: None, group_node: None, predecessors: Vec::new(), transfer }
}
