//! Checks the depths that hop deadlines are computed from against the ops themselves.

use super::rounds::for_each_round;
use crate::schedule::cost_model::{LinkParameters, LinkSizes, link_algorithms_for, link_schedule};
use crate::schedule::links::{HopTimeout, Op, RankCall, Topology, hop_depth};
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};

/// Checks that each send is one deeper than what its rank has received before.
fn check_depths(kind: CollectiveKind, count: usize, ranks: usize) {
    let operator = (kind == CollectiveKind::AllReduce).then_some(Operator::Sum);
    let descriptor = Descriptor { kind, element: ElementType::F32, operator, root: 1, count, layout_hash: 0 };
    let topology = Topology::new(&Vec::from_iter(0..ranks));
    let sizes = LinkSizes::for_links(LinkParameters::RDMA);
    for rank in 0..ranks {
        let call = RankCall {
            descriptor: &descriptor,
            layout: None,
            topology: &topology,
            rank,
            is_in_place: false,
            has_partial_input: false,
        };
        for algorithm in link_algorithms_for(&call, &sizes) {
            let schedule = link_schedule(&call, algorithm, &sizes);
            assert_eq!(schedule.stripes, 1);
            let mut deepest_received = 0;
            for_each_round(&call, &schedule, |round, ops| {
                if ops.iter().any(|op| matches!(op, Op::Send { .. })) {
                    let depth = hop_depth(&call, &schedule, round, rank);
                    assert_eq!(depth, deepest_received + 1, "{algorithm:?}, rank {rank} of {ranks}");
                }
                for op in ops {
                    if let Op::Recv { peer, .. } = *op {
                        deepest_received = deepest_received.max(hop_depth(&call, &schedule, round, peer));
                    }
                }
            });
        }
    }
}

#[test]
fn a_send_is_one_deeper_than_what_its_rank_has_received_before() {
    use CollectiveKind::*;
    for (kind, count) in
        [(AllReduce, 2048), (Broadcast, 2048), (AllGather, 1), (Barrier, 0), (AlltoAll, 1), (Gather, 1)]
    {
        for ranks in 2..=40 {
            check_depths(kind, count, ranks);
        }
    }
}

#[test]
fn a_deadline_saturates() {
    let nanos = [1, 2, 3].map(|depth| HopTimeout::new(depth, u64::MAX / 2).nanos);
    assert_eq!(nanos, [u64::MAX / 2, u64::MAX - 1, u64::MAX]);
}
