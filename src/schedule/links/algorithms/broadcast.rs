//! Broadcast. In each algorithm every host but the root's receives S, once. They differ in who sends it.

use crate::schedule::links::builder::{StripeBuilder, powers_of_two_below};
use crate::schedule::links::ops::Work;

/// Takes one round, in which the root sends to every host. The root sends (h - 1) S.
pub(super) fn direct(builder: &mut StripeBuilder) {
    let output = builder.output();
    let root = builder.root();
    if builder.rank == root {
        for host in builder.other_hosts() {
            builder.send(builder.leader(host), builder.input());
        }
    } else if builder.is_leader() && distance(builder) > 0 {
        builder.recv(root, output);
    }
    end_first_round(builder);
    pass_to_host(builder);
}

/// Takes log h rounds, in each of which every host that has the data sends it to one that has not. The root sends
/// S log h. The longest stride comes first, so that the last and most numerous hops are between neighbours.
pub(super) fn binomial_tree(builder: &mut StripeBuilder) {
    let hosts = builder.hosts.groups();
    let distance = distance(builder);
    let takes_part = builder.rank == contact_at(builder, distance);
    let data = if builder.rank == builder.root() { builder.input() } else { builder.output() };
    for (round, stride) in powers_of_two_below(hosts).rev().enumerate() {
        if takes_part && distance.is_multiple_of(2 * stride) && distance + stride < hosts {
            builder.send(contact_at(builder, distance + stride), data);
        } else if takes_part && distance % (2 * stride) == stride {
            builder.recv(contact_at(builder, distance - stride), data);
        }
        if round == 0 {
            end_first_round(builder);
        } else {
            builder.end_round();
        }
    }
    pass_to_host(builder);
}

/// Takes two rounds: the root sends each of the other hosts one share of the stripe, and those exchange their shares. No
/// host sends more than S, as in a chain, which would take h - 1 rounds.
pub(super) fn scatter_all_gather(builder: &mut StripeBuilder) {
    let hosts = builder.hosts.groups();
    let distance = distance(builder);
    let input = builder.input();
    let output = builder.output();
    let share_at = |builder: &StripeBuilder, distance: usize| builder.share(output.len, hosts - 1, distance - 1);
    let is_receiver = distance > 0 && builder.is_leader();

    if builder.rank == builder.root() {
        for receiver in 1..hosts {
            let share = share_at(builder, receiver);
            builder.send(contact_at(builder, receiver), input.clip(share.start, share.len()));
        }
    } else if is_receiver {
        let share = share_at(builder, distance);
        builder.recv(builder.root(), output.clip(share.start, share.len()));
    }
    end_first_round(builder);

    if is_receiver {
        let own_share = share_at(builder, distance);
        for other in (distance + 1..hosts).chain(1..distance) {
            let share = share_at(builder, other);
            builder.send(contact_at(builder, other), output.clip(own_share.start, own_share.len()));
            builder.recv(contact_at(builder, other), output.clip(share.start, share.len()));
        }
    }
    builder.end_round();
    pass_to_host(builder);
}

/// How many hosts this rank's host comes after the root's.
fn distance(builder: &StripeBuilder) -> usize {
    builder.hosts.distance(builder.root(), builder.rank)
}

/// The rank that sends and receives the stripe for the host at this distance from the root's.
fn contact_at(builder: &StripeBuilder, distance: usize) -> usize {
    let root = builder.root();
    if distance == 0 {
        root
    } else {
        builder.leader((builder.hosts.group_of(root) + distance) % builder.hosts.groups())
    }
}

/// Ends the first round, in which the root also gives the stripe to itself and to the leader of its own host.
fn end_first_round(builder: &mut StripeBuilder) {
    let root = builder.root();
    if builder.rank == root {
        if !builder.is_leader() {
            builder.send(builder.leader(builder.host), builder.input());
        }
        builder.after(Work::Copy { from: builder.input(), to: builder.output() });
    } else if builder.is_leader() && distance(builder) == 0 {
        builder.recv(root, builder.output());
    }
    builder.end_round();
}

fn pass_to_host(builder: &mut StripeBuilder) {
    builder.pass_on(builder.hosts, builder.leader(builder.host), builder.output(), Some(builder.root()));
}
