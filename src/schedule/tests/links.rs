//! Checks every algorithm over links, at many rank counts and in several placements of ranks on hosts.

use super::symbolic_case::Case;
use crate::schedule::cost_model::LinkThresholds;
use crate::schedule::links::Topology;
use crate::types::CollectiveKind::*;
use crate::types::Operator;
use std::collections::HashSet;

const TINY: LinkThresholds = LinkThresholds { small_bytes: 2, packet_bytes: 8, round_bytes: 64, alignment_elements: 1 };

/// Each rank's host in a contiguous, a ragged and a round-robin placement.
fn placements(ranks: usize) -> [Vec<usize>; 3] {
    let rules: [fn(usize) -> usize; 3] = [|rank| rank / 4, |rank| (rank + 1).isqrt(), |rank| rank % 3];
    rules.map(|host_of| (0..ranks).map(host_of).collect())
}

fn check_all_collectives(ranks: usize) {
    let block_count = if ranks < 12 { 19 } else { 2 };
    let placements = placements(ranks);
    for (index, hosts) in placements.iter().enumerate() {
        let case = |kind, count| Case::new(kind, count, hosts);
        for operator in [Operator::Sum, Operator::PreMulSum] {
            for count in [1, 2, 3, 150] {
                Case { operator, is_in_place: count % 2 == index % 2, ..case(AllReduce, count) }.run(&TINY);
                Case { operator, ..case(Reduce, count) }.run(&TINY);
            }
        }
        for count in [2, 2 * ranks, 2 * ranks + 31] {
            case(Broadcast, count).run(&TINY);
        }
        case(Barrier, 0).run(&TINY);
        case(AllGatherv, 2).run(&TINY);
        case(AllGather, block_count).run(&TINY);
        // These wider limits make the all-gather use dissemination.
        case(AllGather, 2).run(&LinkThresholds { small_bytes: ranks, packet_bytes: 4 * ranks, ..TINY });
    }

    // The other collectives do not depend on the placement.
    let case = |kind| Case::new(kind, block_count, &placements[0]);
    for kind in [Gather, Scatter, ReduceScatter] {
        case(kind).run(&TINY);
    }
    Case { operator: Operator::PreMulSum, ..case(ReduceScatterv) }.run(&TINY);
    Case { is_in_place: ranks.is_multiple_of(2), ..case(AlltoAll) }.run(&TINY);
    Case { is_in_place: ranks % 2 == 1, ..case(AlltoAllv) }.run(&TINY);
}

#[test]
fn every_schedule_to_40_ranks_gives_the_tree_and_never_deadlocks() {
    for ranks in 2..=40 {
        check_all_collectives(ranks);
    }
}

#[test]
#[ignore = "slow tier"]
fn every_schedule_to_130_ranks_gives_the_tree_and_never_deadlocks() {
    for ranks in 41..=130 {
        check_all_collectives(ranks);
    }
}

#[test]
#[ignore = "slow tier"]
fn every_schedule_for_1024_ranks_gives_the_tree_and_never_deadlocks() {
    check_all_collectives(1024);
}

fn check_costs(hosts: &[usize]) {
    let ranks = hosts.len();
    let thresholds = LinkThresholds { packet_bytes: 2 * ranks, round_bytes: 2 * ranks, ..TINY };
    let run = |kind, count| Case::new(kind, count, hosts).run(&thresholds);
    let size = 4 * ranks;

    let all_reduce = run(AllReduce, size);
    assert!(all_reduce.iter().all(|rank| rank.sent_bytes == 2 * size * (ranks - 1) / ranks), "{ranks}");
    if Topology::new(hosts).subtree_ranks() == 4 {
        let subtrees = ranks / 4;
        let sent_by_first_subtree: usize = all_reduce[..4].iter().map(|rank| rank.sent_bytes_off_host).sum();
        assert_eq!(sent_by_first_subtree, 2 * size * (subtrees - 1) / subtrees);
    }

    let tree_depth = ranks.next_power_of_two().ilog2() as usize;
    assert!(run(AllReduce, 1).iter().all(|rank| rank.steps == tree_depth));
    assert!(run(Barrier, 0).iter().all(|rank| rank.steps == tree_depth));

    let broadcast = run(Broadcast, size);
    let host_count = hosts.iter().collect::<HashSet<_>>().len();
    assert!(broadcast.iter().all(|rank| rank.sent_bytes <= size));
    assert!(broadcast.iter().map(|rank| rank.sent_bytes_off_host).sum::<usize>() <= host_count * size);
}

#[test]
fn bytes_and_rounds_match_the_formulas() {
    for ranks in (2..=130).chain([1024]) {
        for hosts in &placements(ranks) {
            check_costs(hosts);
        }
    }
}
