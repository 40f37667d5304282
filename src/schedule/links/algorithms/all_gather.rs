//! All-gather. A barrier is an all-gather of empty blocks.

use crate::schedule::links::builder::{StripeBuilder, powers_of_two_below};
use crate::schedule::links::ops::{BufferKind, BufferRange, Work};

/// Takes one round, in which every rank sends its block to one rank of each other host. A host receives each block once.
pub(super) fn direct(builder: &mut StripeBuilder) {
    let rank = builder.rank;
    let hosts = builder.hosts;
    let own_block = builder.stripe_of_block(BufferKind::Recv, rank);
    let input = builder.stripe_of_single_block(BufferKind::Send, builder.whole_block(BufferKind::Recv, rank).len);
    builder.before(Work::Copy { from: input, to: own_block });
    for host in builder.other_hosts() {
        builder.send(forwarder_of_block(builder, host, rank), own_block);
        for &owner in hosts.members(host) {
            if forwarder_of_block(builder, builder.host, owner) == rank {
                builder.recv(owner, builder.stripe_of_block(BufferKind::Recv, owner));
            }
        }
    }
    builder.end_round();
    if !builder.schedule.rounds.ends_within_hosts {
        return;
    }

    for owner in 0..builder.ranks {
        let forwarder = forwarder_of_block(builder, builder.host, owner);
        let block = builder.stripe_of_block(BufferKind::Recv, owner);
        if forwarder == rank {
            for peer in hosts.peers_of(rank) {
                builder.send(peer, block);
            }
        } else {
            builder.recv(forwarder, block);
        }
    }
    builder.end_round();
}

/// The rank that gives the block of `owner` to the rest of a host. Where all hosts are alike, that is the rank with the
/// same place on its host as the owner, so that a rank needs one connection to each host.
fn forwarder_of_block(builder: &StripeBuilder, host: usize, owner: usize) -> usize {
    let members = builder.hosts.members(host);
    if builder.hosts.group_of(owner) == host { owner } else { members[builder.hosts.position(owner) % members.len()] }
}

/// Takes log n rounds, and ignores the hosts. A rank sends (n - 1) S in all, in few packets. The blocks must fit one stripe.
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
    builder.before(Work::Copy { from: builder.input(), to: blocks(rank, 1) });
    for held in powers_of_two_below(ranks) {
        let ahead = (rank + held) % ranks;
        let behind = (rank + ranks - held) % ranks;
        let count = held.min(ranks - held);
        builder.send(behind, blocks(rank, count.min(ranks - rank)));
        if rank + count > ranks {
            builder.send(behind, blocks(0, rank + count - ranks));
        }
        builder.recv(ahead, blocks(ahead, count.min(ranks - ahead)));
        if ahead + count > ranks {
            builder.recv(ahead, blocks(0, ahead + count - ranks));
        }
        builder.end_round();
    }
}
