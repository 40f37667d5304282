//! Checks every algorithm over links, at many rank counts and in several placements of ranks on hosts.

use super::symbolic_case::Case;
use crate::schedule::cost_model::LinkSizes;
use crate::types::CollectiveKind::*;
use crate::types::ElementType::{self, *};
use crate::types::Operator::{self, *};
use crate::types::mix;

const TINY: LinkSizes = LinkSizes {
    packet_bytes: 8,
    stripe_bytes: 128,
    window_bytes: 64,
    pair_two_shot_min_bytes: 0,
    alignment_elements: 1,
};
/// Compressed blocks cannot be cut.
const WHOLE_BLOCKS: LinkSizes = LinkSizes { packet_bytes: 40, stripe_bytes: 512, alignment_elements: 32, ..TINY };

/// One of each way to group the ranks of a host, and to encode what they send.
const REDUCTIONS: [(ElementType, Operator); 7] =
    [(F32, Sum), (Bf16, Sum), (F8E4M3Fn, Average), (F16, PreMulSum), (I16, Sum), (U8, PreMulSum), (Bf16, Max)];
const COMPRESSED_SUMS: [(ElementType, Operator); 4] = [(F32, Int8Sum), (F16, Int8Sum), (F16, Bf16Sum), (Bf16, Bf16Sum)];

/// Each rank's host in an even, a ragged, an alternating and a random placement, and with a host for each rank.
pub fn placements(ranks: usize) -> impl Iterator<Item = Vec<usize>> {
    let rules: [fn(usize) -> usize; 5] = [
        |rank| rank / 4,
        |rank| (rank + 1).isqrt(),
        |rank| rank % 3,
        |rank| (mix(1, rank as u64 / 2) >> 40) as usize % 2,
        |rank| rank,
    ];
    let all = rules.into_iter().map(move |host_of| (0..ranks).map(host_of).collect::<Vec<_>>());
    // Ranks that all share a host use the shared segment instead.
    all.filter(|hosts| hosts.iter().any(|&host| host != hosts[0]))
}

fn check_all_collectives(hosts: &[usize], variant: usize) {
    let ranks = hosts.len();
    let is_in_place = variant.is_multiple_of(2);
    let block_count = if ranks < 12 { 19 } else { 2 };
    // With many ranks, each rank count and placement takes its turn at the types.
    let is_due = |index: usize, choices: usize| ranks < 12 || index == variant % choices;
    let case = |kind, count| Case::new(kind, count, hosts);

    for (index, (element, operator)) in REDUCTIONS.into_iter().enumerate() {
        if !is_due(index, REDUCTIONS.len()) {
            continue;
        }
        let reduction = |kind, count| Case { element, operator: Some(operator), ..case(kind, count) };
        let long_count = if ranks < 200 { 70 } else { 3 };
        for count in [1, long_count] {
            Case { is_in_place, ..reduction(AllReduce, count) }.run(&TINY);
            Case { is_in_place, ..reduction(Reduce, count) }.run(&TINY);
        }
        reduction(ReduceScatter, block_count).run(&TINY);
        reduction(ReduceScatterv, block_count).run(&TINY);
    }
    for (index, (element, operator)) in COMPRESSED_SUMS.into_iter().enumerate() {
        if ranks < 60 && is_due(index, COMPRESSED_SUMS.len()) {
            Case { element, operator: Some(operator), is_in_place, ..case(AllReduce, 269) }.run(&WHOLE_BLOCKS);
        }
    }

    for count in [2, 331] {
        Case { is_in_place, ..case(Broadcast, count) }.run(&TINY);
    }
    case(Barrier, 0).run(&TINY);
    for kind in [AllGather, AllGatherv, Gather, Scatter] {
        case(kind, block_count).run(&TINY);
    }
    // These wider limits allow dissemination too.
    case(AllGather, 2).run(&LinkSizes { packet_bytes: 2 * ranks, stripe_bytes: 2 * ranks, ..TINY });
    Case { is_in_place, ..case(AlltoAll, block_count) }.run(&TINY);
    Case { is_in_place: !is_in_place, ..case(AlltoAllv, block_count) }.run(&TINY);
}

fn check_all_placements(ranks: usize) {
    for (index, hosts) in placements(ranks).enumerate() {
        check_all_collectives(&hosts, ranks + index);
    }
}

#[test]
fn every_schedule_to_40_ranks_gives_the_tree_and_never_deadlocks() {
    for ranks in 2..=40 {
        check_all_placements(ranks);
    }
}

#[test]
fn every_placement_of_7_ranks_on_2_hosts_gives_the_tree() {
    for placement in 1..1 << 6 {
        let hosts: Vec<usize> = (0..7).map(|rank| placement >> rank & 1).collect();
        check_all_collectives(&hosts, placement);
    }
}

#[test]
#[ignore = "slow tier"]
fn every_schedule_for_some_counts_to_130_ranks_gives_the_tree_and_never_deadlocks() {
    for ranks in (41..=130).step_by(7).chain(63..=65).chain(127..=129) {
        check_all_placements(ranks);
    }
}

#[test]
#[ignore = "slow tier"]
fn every_schedule_for_1024_ranks_gives_the_tree_and_never_deadlocks() {
    for (index, hosts) in placements(1024).take(3).enumerate() {
        check_all_collectives(&hosts, index);
    }
}
