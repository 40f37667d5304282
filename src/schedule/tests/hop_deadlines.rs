//! Checks the depths that hop deadlines are computed from against the ops themselves.

use crate::schedule::cost_model::{LinkThresholds, choose_link_schedule};
use crate::schedule::links::{HopTimeout, Op, RankCall, Stripe, Topology};
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};
use std::collections::BTreeMap;

/// An op that uses a link.
struct Hop {
    round: usize,
    is_send: bool,
    peer: usize,
    deadline: HopTimeout,
}

/// One rank's hops in the first stripe of a call, after deadlines have been assigned with each budget in turn.
fn hops(kind: CollectiveKind, count: usize, rank: usize, ranks: usize, budgets: &[u64]) -> Vec<Hop> {
    let operator = (kind == CollectiveKind::AllReduce).then_some(Operator::Sum);
    let descriptor = Descriptor { kind, element: ElementType::U8, operator, root: 1, count, layout_hash: 0 };
    let topology = Topology::new(&Vec::from_iter(0..ranks));
    let call = RankCall { descriptor: &descriptor, layout: None, topology: &topology, rank, is_in_place: false };
    let schedule = choose_link_schedule(&call, &LinkThresholds::DEFAULT);
    let mut stripe = Stripe::default();
    stripe.build(&call, &schedule, 0);
    let mut sends = 0;
    for &budget in budgets {
        sends = stripe.assign_deadlines(&call, &schedule, budget);
    }

    let mut hops = Vec::new();
    for round in 0..stripe.ops.rounds() {
        for (op, deadline) in stripe.ops.round(round).iter().zip(stripe.deadlines(round)) {
            if let Op::Send { peer, .. } | Op::Recv { peer, .. } = *op {
                hops.push(Hop { round, is_send: matches!(op, Op::Send { .. }), peer, deadline: deadline.unwrap() });
            }
        }
    }
    assert_eq!(sends, hops.iter().filter(|hop| hop.is_send).count());
    hops
}

fn check_depths(kind: CollectiveKind, count: usize, ranks: usize) {
    // Both maps are keyed by the sender and the receiver.
    let mut sent = BTreeMap::<_, Vec<HopTimeout>>::new();
    let mut received = BTreeMap::<_, Vec<HopTimeout>>::new();
    for rank in 0..ranks {
        let hops = hops(kind, count, rank, ranks, &[7, 1000]);
        for hop in &hops {
            assert_eq!(hop.deadline.nanos, 1000 * u64::from(hop.deadline.depth));
            if hop.is_send {
                let earlier_receives = hops.iter().filter(|other| !other.is_send && other.round < hop.round);
                let deepest = earlier_receives.map(|other| other.deadline.depth).max().unwrap_or(0);
                assert_eq!(hop.deadline.depth, deepest + 1, "{kind:?}, rank {rank} of {ranks}");
                sent.entry((rank, hop.peer)).or_default().push(hop.deadline);
            } else {
                received.entry((hop.peer, rank)).or_default().push(hop.deadline);
            }
        }
    }
    assert!(sent == received, "{kind:?} among {ranks}");
}

#[test]
fn a_send_is_one_deeper_than_what_its_rank_received_before_and_its_receive_agrees() {
    use CollectiveKind::*;
    for (kind, count) in [
        (AllReduce, 1),
        (AllReduce, 1 << 20),
        (Broadcast, 1),
        (Broadcast, 1 << 24),
        (AllGather, 1 << 20),
        (Barrier, 0),
        (AlltoAll, 1),
        (Gather, 1),
    ] {
        for ranks in 2..=40 {
            check_depths(kind, count, ranks);
        }
    }
}

#[test]
fn a_deadline_saturates() {
    let hops = hops(CollectiveKind::Barrier, 0, 0, 8, &[u64::MAX / 2]);
    let send_nanos = hops.iter().filter(|hop| hop.is_send).map(|hop| hop.deadline.nanos);
    assert!(send_nanos.eq([u64::MAX / 2, u64::MAX - 1, u64::MAX]));
}
