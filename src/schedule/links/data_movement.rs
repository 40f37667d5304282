//! The algorithms over links that only move data. In their costs, S is the size of one block and n the number of ranks.

use super::builder::{StripeBuilder, powers_of_two_below};
use super::ops::{BufferKind, BufferRange, Op};
use crate::types::CollectiveKind;

/// Receives the stripe of a broadcast from `parent` in one round, and passes it to `children` in the next. The root,
/// which has no parent, needs only the second round.
fn forward(builder: &mut StripeBuilder, parent: Option<usize>, children: impl IntoIterator<Item = usize>) {
    let output = builder.output();
    match parent {
        Some(parent) => {
            builder.recv(parent, output);
            builder.end_round();
        }
        None => builder.push(Op::Copy { from: builder.input(), to: output }),
    }
    for child in children {
        builder.send(child, output);
    }
    builder.end_round();
}

/// Broadcasts in log n hops, along a binomial tree over the ring order. The root sends S log n.
///
/// Positions count from the root. A rank's parent is at its own position with the lowest set bit cleared, and its
/// children are at its position with one lower bit set. The child with the largest subtree is served first.
pub(super) fn binomial_tree(builder: &mut StripeBuilder) {
    let topology = builder.call.topology;
    let root = builder.root();
    let ranks = builder.ranks;
    let position = topology.distance(root, builder.rank);
    let is_root = position == 0;

    let parent = if is_root { None } else { Some(topology.rank_after(root, position & (position - 1))) };
    let levels = if is_root { ranks.next_power_of_two().ilog2() } else { position.trailing_zeros() };
    let child_positions = (0..levels).rev().map(|level| position + (1 << level)).filter(|&child| child < ranks);
    forward(builder, parent, child_positions.map(|child| topology.rank_after(root, child)));
}

/// Broadcasts along the ring order, with the stripes following each other down the chain. No rank sends more than S,
/// and the data enters each host once.
pub(super) fn chain(builder: &mut StripeBuilder) {
    let topology = builder.call.topology;
    let rank = builder.rank;
    let root = builder.root();
    let next = topology.rank_after(rank, 1);
    let parent = if rank == root { None } else { Some(topology.rank_before(rank, 1)) };
    let child = if next == root { None } else { Some(next) };
    forward(builder, parent, child);
}

/// Runs an all-gather or a barrier in log n rounds. A rank sends (n - 1) S in all.
///
/// A rank holds a run of blocks that starts with its own. In each round it doubles that run with the run of the rank
/// that is as far ahead. A run that wraps around the end of the buffer travels as two packets.
pub(super) fn dissemination(builder: &mut StripeBuilder) {
    let rank = builder.rank;
    let ranks = builder.ranks;
    let block_bytes = builder.call.descriptor.bytes();
    let blocks = |first: usize, count: usize| BufferRange {
        buffer: BufferKind::Recv,
        offset: first * block_bytes,
        len: count * block_bytes,
    };
    builder.push(Op::Copy { from: builder.input(), to: blocks(rank, 1) });
    for held in powers_of_two_below(ranks) {
        let ahead = (rank + held) % ranks;
        let behind = (rank + ranks - held) % ranks;
        let count = held.min(ranks - held);
        // A barrier's packets are empty, so the first packet of a run is sent whatever its length.
        builder.push(Op::Send { peer: behind, from: blocks(rank, count.min(ranks - rank)) });
        builder.send(behind, blocks(0, count.saturating_sub(ranks - rank)));
        builder.push(Op::Recv { peer: ahead, to: blocks(ahead, count.min(ranks - ahead)) });
        builder.recv(ahead, blocks(0, count.saturating_sub(ranks - ahead)));
        builder.end_round();
    }
}

/// Runs an all-gather around the ring in n - 1 rounds. In each, a rank passes on the block that it received in the
/// round before. Each rank sends (n - 1) S, and so does each host.
pub(super) fn ring(builder: &mut StripeBuilder) {
    let topology = builder.call.topology;
    let rank = builder.rank;
    let own_block_bytes = builder.whole_block(BufferKind::Recv, rank).len;
    let input = builder.stripe_of_single_block(BufferKind::Send, own_block_bytes);
    builder.push(Op::Copy { from: input, to: builder.stripe_of_block(BufferKind::Recv, rank) });
    for round in 0..builder.ranks - 1 {
        let leaving = builder.stripe_of_block(BufferKind::Recv, topology.rank_before(rank, round));
        let arriving = builder.stripe_of_block(BufferKind::Recv, topology.rank_before(rank, round + 1));
        builder.send(topology.rank_after(rank, 1), leaving);
        builder.recv(topology.rank_before(rank, 1), arriving);
        builder.end_round();
    }
}

/// Runs a gather, scatter or all-to-all in one round, in which every block goes straight to its rank. Each rank starts
/// with the rank after it, so that the first packets of all ranks go to different peers.
pub(super) fn direct(builder: &mut StripeBuilder) {
    let kind = builder.call.descriptor.kind;
    let rank = builder.rank;
    let ranks = builder.ranks;
    let root = builder.root();
    let has_block = |sender: usize, receiver: usize| match kind {
        CollectiveKind::Gather => receiver == root,
        CollectiveKind::Scatter => sender == root,
        _ => true,
    };
    let input_for = |builder: &StripeBuilder, receiver: usize| match kind {
        CollectiveKind::Gather => builder.input(),
        _ => builder.stripe_of_block(BufferKind::Send, receiver),
    };
    let output_from = |builder: &StripeBuilder, sender: usize| match kind {
        CollectiveKind::Scatter => builder.output(),
        _ => builder.stripe_of_block(BufferKind::Recv, sender),
    };
    // AlltoAllv's counts are not in the descriptor. A first packet, even an empty one, lets each pair compare them.
    let sends_empty_packets = kind == CollectiveKind::AlltoAllv && builder.stripe == 0;
    // In an all-to-all in place, what arrives would overwrite what has yet to leave.
    let receives_into_scratch = builder.call.is_in_place && !kind.has_root();

    if has_block(rank, rank) {
        builder.push(Op::Copy { from: input_for(builder, rank), to: output_from(builder, rank) });
    }
    for distance in 1..ranks {
        let receiver = (rank + distance) % ranks;
        let input = input_for(builder, receiver);
        if has_block(rank, receiver) && (input.len > 0 || sends_empty_packets) {
            builder.push(Op::Send { peer: receiver, from: input });
        }
        let sender = (rank + ranks - distance) % ranks;
        let output = output_from(builder, sender);
        if has_block(sender, rank) && (output.len > 0 || sends_empty_packets) {
            if receives_into_scratch {
                let scratch = builder.allocate_scratch(output.len);
                builder.push(Op::Recv { peer: sender, to: scratch });
                builder.push(Op::CopyReceived { from: scratch, to: output });
            } else {
                builder.push(Op::Recv { peer: sender, to: output });
            }
        }
    }
    builder.end_round();
}
