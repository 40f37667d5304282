//! All-reduce. Each algorithm evaluates exactly the tree of `docs/reference/arithmetic.md`.

use super::reduce::scatter_and_reduce_shares;
use crate::schedule::links::builder::{StripeBuilder, powers_of_two_below};
use crate::schedule::links::ops::Operand;

/// Takes one round, in which every group sends its partial result to every host. A host sends (h - 1) S.
pub(super) fn one_shot(builder: &mut StripeBuilder) {
    let own_leader = builder.leader(builder.host);
    let output = builder.output();
    let partial = builder.reduce_at_group_leader();
    if let Some(partial) = partial {
        for host in builder.other_hosts() {
            builder.send(builder.leader(host), partial.range);
        }
        if !builder.is_leader() {
            builder.send(own_leader, partial.range);
        }
    }
    if builder.is_leader() {
        let result = builder.result_for(output);
        builder.reduce_groups(StripeBuilder::group_leader, partial, builder.elements_in(output), result);
        builder.store_result(result, output);
    }
    builder.end_round();
    builder.pass_on(builder.hosts, own_leader, output, None);
}

/// Takes two rounds: each host reduces one share of the stripe, and then sends its result to all the others. A host sends
/// 2 S (h - 1) / h, as in a ring. A ring could not evaluate the tree, and would take 2 (h - 1) rounds.
pub(super) fn two_shot(builder: &mut StripeBuilder) {
    let output = builder.output();
    let elements = builder.elements_in(output);
    let share_of = |builder: &StripeBuilder, host| builder.share(elements, builder.hosts.groups(), host);
    let result = builder.is_leader().then(|| builder.result_for(output));
    let own_result = result.map(|result| result.part(&share_of(builder, builder.host)));
    scatter_and_reduce_shares(builder, own_result);

    if let (Some(result), Some(own_result)) = (result, own_result) {
        for host in builder.other_hosts() {
            builder.send(builder.leader(host), own_result.range);
            builder.recv(builder.leader(host), result.part(&share_of(builder, host)).range);
        }
        builder.store_result(result, output);
    }
    builder.end_round();
    builder.pass_on(builder.hosts, builder.leader(builder.host), output, None);
}

/// Takes log g rounds among g groups, in each of which a group sends about S. The groups must be balanced.
///
/// In each round, the two halves of a subtree exchange their partial results. The smallest subtrees come first.
pub(super) fn recursive_doubling(builder: &mut StripeBuilder) {
    let groups = builder.groups();
    let mut partial = builder.reduce_at_group_leader();
    for half in powers_of_two_below(groups.groups()) {
        partial = partial.map(|partial| exchange_halves(builder, half, partial));
        builder.end_round();
    }
    builder.pass_on(groups, builder.group_leader(groups.group_of(builder.rank)), builder.output(), None);
}

/// Writes a group leader's round among subtrees of twice `half` groups, and returns where its new partial result is.
/// Where the right half of a subtree is short, each of its groups serves several groups of the left half.
fn exchange_halves(builder: &mut StripeBuilder, half: usize, partial: Operand) -> Operand {
    let groups = builder.groups();
    let group = groups.group_of(builder.rank);
    let left_start = group - group % (2 * half);
    let right_start = left_start + half;
    if right_start >= groups.groups() {
        return partial;
    }
    let right_size = half.min(groups.groups() - right_start);

    let (left_source, right_source) = if group < right_start {
        if group - left_start < right_size {
            builder.send(builder.group_leader(group + half), partial.range);
        }
        (group, right_start + (group - left_start) % right_size)
    } else {
        for served in (group - half..right_start).step_by(right_size) {
            builder.send(builder.group_leader(served), partial.range);
        }
        (group - half, group)
    };

    let output = builder.output();
    let inputs = builder.begin_inputs(builder.elements_in(output));
    for (source, size) in [(left_source, half), (right_source, right_size)] {
        // This only picks the encoding, which depends on whether the half is a single rank. So it need not be exact.
        let ranks = size * groups.members(source).len();
        builder.add_input(inputs, builder.group_leader(source), ranks, Some(partial));
    }
    if 2 * half < groups.groups() {
        return builder.reduce_to_partial(inputs);
    }
    let result = builder.result_for(output);
    builder.reduce_to_result(inputs, result);
    builder.store_result(result, output);
    result
}
