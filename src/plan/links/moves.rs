//! Programs that only move data. S is the size of a block.

use super::program::{Area, Op, Place, Writer};
use crate::types::Kind;

/// Receives the stripe from `parent` in one round, and passes it to `children` in the next.
fn relay(writer: &mut Writer, parent: Option<usize>, children: impl Iterator<Item = usize>) {
    let bytes = writer.call.descriptor.bytes();
    let (input, output) = (writer.single(Area::Send, bytes), writer.single(Area::Recv, bytes));
    match parent {
        Some(parent) => {
            writer.recv(parent, output);
            writer.end_round();
        }
        None => writer.push(Op::Copy { from: input, to: output }),
    }
    children.for_each(|child| writer.send(child, output));
    writer.end_round();
}

/// Broadcast in log n hops, along a tree over the tour. The root sends S log n.
pub(super) fn binomial(writer: &mut Writer) {
    let (topology, root, ranks) = (writer.call.topology, writer.root(), writer.ranks);
    let position = topology.distance(root, writer.rank);
    let levels = if position == 0 { ranks.next_power_of_two().ilog2() } else { position.trailing_zeros() };
    let children = (0..levels).rev().map(|level| position + (1 << level)).filter(|&child| child < ranks);
    let parent = (position > 0).then(|| topology.after(root, position & (position - 1)));
    relay(writer, parent, children.map(|child| topology.after(root, child)));
}

/// Broadcast along the tour, stripe after stripe. No rank sends more than S, and it enters each host once.
pub(super) fn chain(writer: &mut Writer) {
    let (topology, root, rank) = (writer.call.topology, writer.root(), writer.rank);
    let parent = (rank != root).then(|| topology.after(rank, writer.ranks - 1));
    relay(writer, parent, Some(topology.after(rank, 1)).filter(|&next| next != root).into_iter());
}

/// All-gather and barrier in log n rounds: a rank holds a run of blocks that starts with its own, and doubles it with
/// the run of the rank that far ahead.
pub(super) fn dissemination(writer: &mut Writer) {
    let (rank, ranks, len) = (writer.rank, writer.ranks, writer.call.descriptor.bytes());
    let blocks = |first: usize, count: usize| Place { area: Area::Recv, offset: first * len, len: count * len };
    writer.push(Op::Copy { from: writer.single(Area::Send, len), to: blocks(rank, 1) });
    for held in std::iter::successors(Some(1), |held| Some(held * 2)).take_while(|&held| held < ranks) {
        let (ahead, behind, count) = ((rank + held) % ranks, (rank + ranks - held) % ranks, held.min(ranks - held));
        // A barrier's packets are empty, so the first part is sent whatever its length.
        writer.push(Op::Send(behind, blocks(rank, count.min(ranks - rank))));
        writer.send(behind, blocks(0, count.saturating_sub(ranks - rank)));
        writer.push(Op::Recv(ahead, blocks(ahead, count.min(ranks - ahead))));
        writer.recv(ahead, blocks(0, count.saturating_sub(ranks - ahead)));
        writer.end_round();
    }
}

/// All-gather round the tour in n - 1 rounds. Each rank sends (n - 1) S, and so does each host.
pub(super) fn ring(writer: &mut Writer) {
    let (topology, rank, ranks) = (writer.call.topology, writer.rank, writer.ranks);
    let own = writer.single(Area::Send, writer.whole_block(Area::Recv, rank).len);
    writer.push(Op::Copy { from: own, to: writer.block(Area::Recv, rank) });
    for round in 0..ranks - 1 {
        writer.send(topology.after(rank, 1), writer.block(Area::Recv, topology.after(rank, ranks - round)));
        let arriving = topology.after(rank, ranks - round - 1);
        writer.recv(topology.after(rank, ranks - 1), writer.block(Area::Recv, arriving));
        writer.end_round();
    }
}

/// Gather, scatter and all-to-all: every block goes straight to its rank. At step s a rank sends s ranks ahead, so
/// the first packets of all ranks go to different peers.
pub(super) fn direct(writer: &mut Writer) {
    let (kind, rank, ranks, root) = (writer.call.descriptor.kind, writer.rank, writer.ranks, writer.root());
    let bytes = writer.call.descriptor.bytes();
    let flows = |from, to| match kind {
        Kind::Gather => to == root,
        Kind::Scatter => from == root,
        _ => true,
    };
    // AlltoAllv's counts are not in the descriptor; a first packet, even an empty one, lets each pair compare them.
    let always = kind == Kind::AlltoAllv && writer.stripe == 0;
    for step in 0..ranks {
        let (to, from) = ((rank + step) % ranks, (rank + ranks - step) % ranks);
        let input = if kind == Kind::Gather { writer.single(Area::Send, bytes) } else { writer.block(Area::Send, to) };
        let output =
            if kind == Kind::Scatter { writer.single(Area::Recv, bytes) } else { writer.block(Area::Recv, from) };
        if step == 0 {
            if flows(rank, rank) {
                writer.push(Op::Copy { from: input, to: output });
            }
            continue;
        }
        if flows(rank, to) && (input.len > 0 || always) {
            writer.push(Op::Send(to, input));
        }
        if flows(from, rank) && (output.len > 0 || always) {
            // In place, what arrives would overwrite what has yet to leave.
            let staged = (writer.call.in_place && !kind.has_root()).then(|| writer.scratch(output.len));
            writer.push(Op::Recv(from, staged.unwrap_or(output)));
            staged.inspect(|&staged| writer.push(Op::Unstage { from: staged, to: output }));
        }
    }
    writer.end_round();
}
