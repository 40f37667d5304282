//! Gather, scatter and all-to-all, in which each block is for one rank only.

use crate::schedule::links::builder::StripeBuilder;
use crate::schedule::links::ops::{BufferKind, Work};
use crate::types::CollectiveKind;

/// Takes one round, in which every block goes straight to its rank. Each rank starts with the rank after it, so that the
/// first packets of all ranks go to different peers.
pub(super) fn pairwise(builder: &mut StripeBuilder) {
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
    // In an all-to-all in place, what arrives would overwrite what has yet to leave.
    let receives_into_scratch = builder.call.is_in_place && !kind.has_root();

    if has_block(rank, rank) {
        builder.before(Work::Copy { from: input_for(builder, rank), to: output_from(builder, rank) });
    }
    for distance in 1..ranks {
        let receiver = (rank + distance) % ranks;
        if has_block(rank, receiver) {
            builder.send(receiver, input_for(builder, receiver));
        }
        let sender = (rank + ranks - distance) % ranks;
        if !has_block(sender, rank) {
            continue;
        }
        let output = output_from(builder, sender);
        if receives_into_scratch {
            let scratch = builder.ops.allocate_scratch(output.len);
            builder.recv(sender, scratch);
            builder.after(Work::Copy { from: scratch, to: output });
        } else {
            builder.recv(sender, output);
        }
    }
    builder.end_round();
}
