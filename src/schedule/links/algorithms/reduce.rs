//! Reduce and reduce-scatter. Each algorithm evaluates exactly the tree of `docs/reference/arithmetic.md`.

use crate::schedule::links::builder::StripeBuilder;
use crate::schedule::links::ops::{BufferKind, Operand};

/// Takes one round, in which every group sends its partial result to the root. The root's host receives (h - 1) S.
pub(super) fn direct(builder: &mut StripeBuilder) {
    let partial = builder.reduce_at_group_leader();
    if builder.rank == builder.root() {
        let output = builder.output();
        builder.reduce_groups(
            StripeBuilder::group_leader,
            partial,
            builder.elements_in(output),
            builder.user_operand(output),
        );
    } else if let Some(partial) = partial {
        builder.send(builder.root(), partial.range);
    }
    builder.end_round();
}

/// Takes two rounds: each host reduces one share of the stripe, and then sends its result to the root. A host sends S, and
/// the root's host receives 2 S (h - 1) / h.
pub(super) fn two_shot(builder: &mut StripeBuilder) {
    let is_root = builder.rank == builder.root();
    let output = builder.user_operand(builder.output());
    let elements = builder.elements_in(output.range);
    let share_of = |builder: &StripeBuilder, host| builder.share(elements, builder.hosts.groups(), host);
    let own_share = share_of(builder, builder.host);
    let own_result = match builder.is_leader() {
        true if is_root => Some(output.part(&own_share)),
        true => Some(builder.allocate(output.encoding, own_share.len())),
        false => None,
    };
    scatter_and_reduce_shares(builder, own_result);

    if is_root {
        for host in 0..builder.hosts.groups() {
            if builder.leader(host) != builder.rank {
                builder.recv(builder.leader(host), output.part(&share_of(builder, host)).range);
            }
        }
    } else if let Some(own_result) = own_result {
        builder.send(builder.root(), own_result.range);
    }
    builder.end_round();
}

/// Adds the rounds that a two-shot reduce and all-reduce start with. They leave each host's share of the result in
/// `own_result`, which only a leader has.
pub(super) fn scatter_and_reduce_shares(builder: &mut StripeBuilder, own_result: Option<Operand>) {
    let elements = builder.elements_in(builder.input());
    let hosts = builder.hosts.groups();
    let own_share = builder.share(elements, hosts, builder.host);
    let partial = builder.reduce_at_group_leader();
    let own_input = partial.map(|partial| partial.part(&own_share));
    if let Some(partial) = partial {
        for host in builder.other_hosts() {
            builder.send(builder.leader(host), partial.part(&builder.share(elements, hosts, host)).range);
        }
    }
    if let Some(own_result) = own_result {
        builder.reduce_groups(StripeBuilder::group_leader, own_input, own_share.len(), own_result);
    } else if let Some(own_input) = own_input {
        builder.send(builder.leader(builder.host), own_input.range);
    }
    builder.end_round();
}

/// Takes one round, in which every group sends each rank its partial result for that rank's block. A host sends one block
/// for each rank that is not on it.
pub(super) fn direct_reduce_scatter(builder: &mut StripeBuilder) {
    let rank = builder.rank;
    let group = builder.groups().group_of(rank);
    // Each group starts with another block, so that the first packets of all groups go to different peers.
    let first_member = builder.groups().members(group)[0];
    for owner in (first_member + 1..builder.ranks).chain(0..=first_member) {
        let block = builder.stripe_of_block(BufferKind::Send, owner);
        if let Some(partial) = builder.reduce_within_group(block, reducer_of_block(builder, group, owner)) {
            builder.ops.partials.push((owner, partial));
        }
    }
    builder.end_round_within_groups();

    let mut own_partial = None;
    for index in 0..builder.ops.partials.len() {
        let (owner, partial) = builder.ops.partials[index];
        if owner == rank {
            own_partial = Some(partial);
        } else {
            builder.send(owner, partial.range);
        }
    }
    let output = builder.stripe_of_single_block(BufferKind::Recv, builder.whole_block(BufferKind::Send, rank).len);
    let holder_of = |builder: &StripeBuilder, group| reducer_of_block(builder, group, rank);
    builder.reduce_groups(holder_of, own_partial, builder.elements_in(output), builder.user_operand(output));
    builder.end_round();
}

/// The member of a group that reduces the block for `owner`. Where all hosts are alike, that is the member with the same
/// place on its host as the owner, so that a rank needs one connection to each host.
fn reducer_of_block(builder: &StripeBuilder, group: usize, owner: usize) -> usize {
    let members = builder.groups().members(group);
    if builder.groups().group_of(owner) == group {
        owner
    } else {
        members[builder.hosts.position(owner) % members.len()]
    }
}
