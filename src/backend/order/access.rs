//! Which bytes a call really reads and writes on one rank.

use super::group::{GroupCall, GroupMember};
use crate::backend::collective::{BlockCounts, Collective, Scalar};
use crate::backend::operation::Call;
use crate::backend::shared_state::SharedState;
use crate::sys::View;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessMode {
    Read,
    Write,
}

/// One piece of memory that a call uses.
#[derive(Clone, Copy)]
pub struct Access {
    /// The index of the call in its group.
    pub call: usize,
    pub mode: AccessMode,
    pub start: usize,
    pub end: usize,
}

/// Replaces `accesses` by those of all the calls, in order.
pub fn list_accesses(calls: &[GroupCall], members: &[GroupMember], accesses: &mut Vec<Access>) {
    accesses.clear();
    for (index, call) in calls.iter().enumerate() {
        for_each_access(&call.operation.call, &members[call.member].shared, &mut |mode, memory| {
            accesses.push(Access { call: index, mode, start: memory.address(), end: memory.address() + memory.len() });
        });
    }
}

/// Sorts them by address.
pub fn sort_accesses(accesses: &mut [Access]) {
    accesses.sort_unstable_by_key(|access| access.start);
}

/// Calls `visit` for each piece of memory that the call reads, and then for each that it writes. None is empty.
pub fn for_each_access(call: &Call, communicator: &SharedState, visit: &mut dyn FnMut(AccessMode, View)) {
    let visit = &mut |mode, memory: View| {
        if !memory.is_empty() {
            visit(mode, memory);
        }
    };
    match call {
        Call::Collective(call) => visit_collective(&call.get(), communicator, visit),
        Call::Exchange(call) => {
            for (_, _, data) in call.exchange.sent_parts() {
                visit(AccessMode::Read, data);
            }
        }
        Call::Send(send) => visit(AccessMode::Read, send.buffer.view()),
        Call::Receive(receive) => {
            visit(AccessMode::Write, receive.buffer.view());
            visit(AccessMode::Write, receive.source.view());
        }
        Call::Copy(copy) => {
            visit(AccessMode::Read, copy.from.view());
            visit(AccessMode::Write, copy.to.view());
            visit(AccessMode::Write, copy.source.view());
        }
        Call::Init | Call::Split(_) | Call::Finalize | Call::SetRelayTimeout(_) | Call::Launch => {}
    }
}

fn visit_collective(call: &Collective, communicator: &SharedState, visit: &mut dyn FnMut(AccessMode, View)) {
    let SharedState { rank, ranks, .. } = *communicator;
    let kind = call.descriptor.kind;
    let counts = BlockCounts::of(kind, ranks, rank == call.descriptor.root as usize);
    // With one rank, an AlltoAllv has single blocks that need not start where their buffers do.
    let has_blocks = |count| count > 1 || (call.layout.is_some() && ranks == 1);
    let send_block = |peer| if has_blocks(counts.send) { call.send_block(peer) } else { call.send };
    let recv_block = |peer| if has_blocks(counts.recv) { *call.recv_block(peer) } else { *call.recv };

    // A call in place that only moves data does not change the rank's own block. That block still counts as read, since
    // the relay and GPU staging take it along and put the same bytes back, which would undo another call's write.
    let keeps_own_block = call.kernel.is_none() && send_block(rank).overlaps(recv_block(rank));
    // In a buffer of one block, that block is the rank's own.
    let is_own = |block, count| count == 1 || block == rank;

    if call.layout.is_none() {
        visit(AccessMode::Read, call.send);
    } else {
        for block in 0..counts.send {
            visit(AccessMode::Read, send_block(block));
        }
    }
    if let Some(Scalar::At(scalar)) = call.scalar {
        visit(AccessMode::Read, scalar);
    }
    if call.layout.is_none() && !keeps_own_block {
        visit(AccessMode::Write, *call.recv);
    } else {
        for block in (0..counts.recv).filter(|&block| !(keeps_own_block && is_own(block, counts.recv))) {
            visit(AccessMode::Write, recv_block(block));
        }
    }
}
