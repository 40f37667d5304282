//! Checks what the cost model chooses for calls of real sizes: the bytes between hosts, the rounds, and the memory.

use super::links::placements;
use super::rounds::for_each_round;
use crate::schedule::cost_model::{LinkParameters, choose_link_schedule};
use crate::schedule::links::{LinkAlgorithm, LinkSchedule, Op, Pipeline, RankCall, Topology};
use crate::types::CollectiveKind::{self, *};
use crate::types::ElementType::{self, *};
use crate::types::{Descriptor, Operator};
use std::collections::BTreeSet;

const MIB: usize = 1 << 20;
const FAR: LinkParameters = LinkParameters { latency_nanos: 5_000_000, ..LinkParameters::ETHERNET };
const ALL_PARAMETERS: [LinkParameters; 4] =
    [LinkParameters::ETHERNET, FAR, LinkParameters::RDMA, LinkParameters { latency_nanos: 100_000_000, ..FAR }];

/// A sum, if the collective reduces.
fn descriptor(kind: CollectiveKind, element: ElementType, count: usize, root: usize) -> Descriptor {
    let operator = matches!(kind, AllReduce | Reduce | ReduceScatter).then_some(Operator::Sum);
    Descriptor { kind, element, operator, root: root as u32, count, layout_hash: 0 }
}

fn rank_call<'a>(descriptor: &'a Descriptor, topology: &'a Topology, rank: usize) -> RankCall<'a> {
    RankCall { descriptor, layout: None, topology, rank, is_in_place: false, has_partial_input: false }
}

fn schedule(call: &Descriptor, hosts: &[usize], parameters: LinkParameters) -> LinkSchedule {
    choose_link_schedule(&rank_call(call, &Topology::new(hosts), 0), parameters)
}

fn bytes_between_hosts(call: &Descriptor, hosts: &[usize], parameters: LinkParameters) -> usize {
    let topology = Topology::new(hosts);
    let mut bytes = 0;
    for rank in 0..hosts.len() {
        let call = rank_call(call, &topology, rank);
        for_each_round(&call, &choose_link_schedule(&call, parameters), |_, ops| {
            for op in ops {
                if let Op::Send { peer, from } = *op
                    && hosts[peer] != hosts[rank]
                {
                    bytes += from.len;
                }
            }
        });
    }
    bytes
}

/// How many partial sums the tree keeps apart: one for each largest subtree that lies on one host.
fn subtrees_kept_apart(hosts: &[usize]) -> usize {
    if hosts.iter().all(|&host| host == hosts[0]) {
        return 1;
    }
    let (left, right) = hosts.split_at(hosts.len().next_power_of_two() / 2);
    subtrees_kept_apart(left) + subtrees_kept_apart(right)
}

/// Compares each collective with what a job of one rank on each host would send for buffers of `bytes`.
fn check_bytes(hosts: &[usize], bytes: usize, parameters: LinkParameters) {
    let ranks = hosts.len();
    let host_count = hosts.iter().collect::<BTreeSet<_>>().len();
    let extra_sums = subtrees_kept_apart(hosts) - host_count;
    let block = bytes.div_ceil(4 * ranks);
    let check = |kind, element, count, root, limit: usize| {
        let call = descriptor(kind, element, count, root);
        let sent = bytes_between_hosts(&call, hosts, parameters);
        assert!(sent <= limit + limit / 50, "{call} on {hosts:?} with {parameters}: {sent} bytes, not {limit}");
    };

    let once_to_each_host = bytes * (host_count - 1);
    // An extra partial sum is cut into shares, and one of those stays on its host.
    let extra_bytes = extra_sums * once_to_each_host / host_count;
    check(AllReduce, I32, bytes / 4, 0, 2 * once_to_each_host);
    check(AllReduce, F32, bytes / 4, 0, 2 * once_to_each_host + extra_bytes);
    check(AllGather, F32, block, 0, once_to_each_host);
    check(ReduceScatter, I32, block, 0, once_to_each_host);
    check(ReduceScatter, F32, block, 0, once_to_each_host + extra_sums * bytes);

    let one_rank_each: Vec<usize> = (0..host_count).collect();
    let plain_reduce = bytes_between_hosts(&descriptor(Reduce, F32, bytes / 4, 0), &one_rank_each, parameters);
    assert!(plain_reduce <= host_count * bytes);
    let mut remote_pairs = 0;
    for root in 0..ranks {
        let remote_ranks = hosts.iter().filter(|&&host| host != hosts[root]).count();
        remote_pairs += remote_ranks;
        check(Broadcast, F32, bytes / 4, root, once_to_each_host);
        check(Reduce, I32, bytes / 4, root, plain_reduce);
        check(Reduce, F32, bytes / 4, root, plain_reduce + extra_sums * bytes);
        check(Gather, F32, block, root, 4 * block * remote_ranks);
        check(Scatter, F32, block, root, 4 * block * remote_ranks);
    }
    check(AlltoAll, F32, block, 0, 4 * block * remote_pairs);
}

#[test]
fn from_1_mib_data_crosses_to_a_host_once() {
    for ranks in 2..=12 {
        let halves = (0..ranks).map(|rank| 2 * rank / ranks).collect();
        let alternating = (0..ranks).map(|rank| rank % 2).collect();
        for hosts in placements(ranks).chain([halves, alternating]) {
            for parameters in ALL_PARAMETERS {
                check_bytes(&hosts, MIB, parameters);
            }
            check_bytes(&hosts, 9 * MIB, FAR);
        }
    }
}

#[test]
fn narrow_floats_cross_as_f32_only_where_they_are_partial_sums() {
    let all_reduce =
        |element, hosts: &[usize]| bytes_between_hosts(&descriptor(AllReduce, element, MIB, 0), hosts, FAR);
    assert_eq!(all_reduce(Bf16, &[0, 1]), 2 * 2 * MIB);
    assert_eq!(all_reduce(Bf16, &[0, 1, 2, 3]), 6 * 2 * MIB);
    // Each host sends half of its partial sum, and half of the result.
    assert_eq!(all_reduce(Bf16, &[0, 0, 0, 0, 1, 1, 1, 1]), (4 + 2) * MIB);
    // Two 8-bit inputs are smaller than their sum would be.
    assert_eq!(all_reduce(F8E5M2, &[0, 0, 1, 1]), (2 + 1) * MIB);

    let int8_sum = Descriptor { operator: Some(Operator::Int8Sum), ..descriptor(AllReduce, F32, MIB, 0) };
    assert_eq!(bytes_between_hosts(&int8_sum, &[0, 1], FAR), 2 * MIB / 32 * 36);
}

#[test]
fn the_choice_follows_the_latency_and_the_number_of_hosts() {
    use LinkAlgorithm::*;
    let algorithm = |kind, bytes: usize, hosts, parameters| {
        schedule(&descriptor(kind, Bf16, bytes / 2, 0), &Vec::from_iter(0..hosts), parameters).algorithm
    };
    assert_eq!(algorithm(AllReduce, 64, 3, LinkParameters::ETHERNET), OneShotAllReduce);
    assert_eq!(algorithm(AllReduce, 32 << 10, 3, LinkParameters::ETHERNET), TwoShotAllReduce);
    assert_eq!(algorithm(AllReduce, 32 << 10, 3, FAR), OneShotAllReduce);
    assert_eq!(algorithm(AllReduce, 64, 1024, LinkParameters::ETHERNET), RecursiveDoubling);
    assert_eq!(algorithm(Broadcast, 64, 1024, LinkParameters::ETHERNET), BinomialTree);
    assert_eq!(algorithm(Broadcast, 64, 8, FAR), DirectBroadcast);
    assert_eq!(algorithm(Broadcast, 8 * MIB, 8, FAR), ScatterAllGather);
    assert_eq!(algorithm(Barrier, 0, 1024, LinkParameters::ETHERNET), Dissemination);
    assert_eq!(algorithm(Barrier, 0, 8, FAR), DirectAllGather);
}

#[test]
fn a_small_call_prefers_an_algorithm_that_can_be_fused() {
    let all_reduce = schedule(&descriptor(AllReduce, F32, 768, 0), &Vec::from_iter(0..8), LinkParameters::ETHERNET);
    assert!(all_reduce.uses_each_link_once());
}

#[test]
fn an_all_gather_keeps_its_packets_large_among_many_hosts() {
    let all_gather = schedule(&descriptor(AllGather, U8, MIB, 0), &Vec::from_iter(0..1024), LinkParameters::ETHERNET);
    assert_eq!(all_gather.stripe_elements, 63 << 10);
}

/// Starts as many of rank 0's rounds as it can while its packets leave and none arrives. Returns the bytes that it sends
/// to other hosts, and the scratch memory of the stripes that are then in flight.
fn run_ahead(call: &Descriptor, hosts: &[usize]) -> (usize, usize) {
    let topology = Topology::new(hosts);
    let call = rank_call(call, &topology, 0);
    let schedule = choose_link_schedule(&call, FAR);
    let mut pipeline = Pipeline::default();
    pipeline.reset(&schedule);
    let mut sent = 0;
    while let Some(slot) = pipeline.start_round(&call, &schedule) {
        for op in pipeline.ops_of_round(slot).to_vec() {
            match op {
                Op::Send { peer, from } => {
                    sent += if hosts[peer] == hosts[0] { 0 } else { from.len };
                    pipeline.note_sent(slot);
                }
                Op::Recv { peer, .. } if hosts[peer] == hosts[0] => pipeline.note_received(slot),
                _ => {}
            }
        }
        if !pipeline.awaits_packets(slot) {
            pipeline.finish_round(slot);
        }
    }
    (sent, (0..pipeline.slots()).map(|slot| pipeline.ops(slot).scratch_bytes()).sum())
}

#[test]
fn a_rank_fills_a_long_link_before_anything_arrives_with_memory_that_does_not_grow_with_the_call() {
    let round_trip_bytes = FAR.bytes_in(FAR.round_trip());
    let many_hosts = Vec::from_iter(0..100);
    for hosts in [&many_hosts[..], &[0, 1], &[0, 1, 2], &[0, 1, 2, 3], &[0, 0, 1, 1], &[0, 1, 0, 1]] {
        for kind in [AllReduce, AllGather, ReduceScatter, AlltoAll, Broadcast] {
            let (sent, scratch) = run_ahead(&descriptor(kind, Bf16, 64 * MIB, 0), hosts);
            assert!(sent >= round_trip_bytes, "{kind:?} on {hosts:?} sends only {sent} bytes");
            assert!(scratch <= 48 * MIB, "{kind:?} on {hosts:?} holds {scratch} bytes");
            assert_eq!(run_ahead(&descriptor(kind, Bf16, 1024 * MIB, 0), hosts).1, scratch);
        }
    }
}

#[test]
fn two_hosts_share_the_arithmetic_of_a_large_all_reduce_only_on_a_fast_and_short_link() {
    let algorithm =
        |bytes: usize, parameters| schedule(&descriptor(AllReduce, F32, bytes / 4, 0), &[0, 1], parameters).algorithm;
    let fast_and_far = LinkParameters { latency_nanos: FAR.latency_nanos, ..LinkParameters::LOOPBACK };
    assert_eq!(algorithm(8 * MIB, LinkParameters::LOOPBACK), LinkAlgorithm::TwoShotAllReduce);
    assert_eq!(algorithm(MIB / 2, LinkParameters::LOOPBACK), LinkAlgorithm::OneShotAllReduce);
    assert_eq!(algorithm(8 * MIB, LinkParameters::ETHERNET), LinkAlgorithm::OneShotAllReduce);
    assert_eq!(algorithm(8 * MIB, fast_and_far), LinkAlgorithm::OneShotAllReduce);
}
