//! The conformance suite on device buffers: results have the oracle's bits, as on the host, and nothing else is
//! written.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::call::{Call, Kind};
use crate::support::cases::{of_counts, of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::{ElementType, Operator};

/// Checks each call, with its buffers in the kind of memory that `allocate` gives.
#[track_caller]
pub fn check_calls(comm: Comm, gpu: Gpu, allocate: fn(Gpu, usize) -> Buffer, calls: impl Iterator<Item = Call>) {
    let calls: Vec<_> = calls.collect();
    let largest = calls.iter().map(|call| call.memory_needed(comm.ranks)).max().unwrap();
    let buffer = allocate(gpu, largest);
    let stream = gpu.stream();
    let mut host_copy = vec![0; largest];
    for call in calls {
        call.check_through(comm, &mut host_copy, |host_copy, make_call| {
            buffer.write(host_copy);
            ok(make_call(buffer.start.cast(), stream));
            sync(stream);
            host_copy.copy_from_slice(&buffer.slice(0, host_copy.len()).read());
        });
    }
    assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
}

/// Returns the calls that engines make most. Their sizes are for lines, for several channels, for two shots, and for
/// several steps in one channel.
pub fn sums_and_gathers(largest_count: usize) -> impl Iterator<Item = Call> {
    let mut calls = Vec::new();
    let mut case = 0;
    for kind in [Kind::AllReduce, Kind::ReduceScatter, Kind::AllGather] {
        let largest_count = if kind == Kind::AllReduce { largest_count } else { largest_count / 4 };
        for element in [ElementType::F32, ElementType::F16, ElementType::Bf16] {
            for count in [1, 254, 20_011, largest_count] {
                // A seed of 0 puts rank 0's buffers on vector boundaries.
                for (seed, operator) in [(0, Operator::Sum), (case + 1, Operator::Average)] {
                    let mut call = Call::new(kind, element, count, seed);
                    if call.operator.is_some() {
                        call.operator = Some(operator);
                    }
                    call.in_place = (case + seed / 2) % 2 == 0;
                    calls.push(call);
                }
                case += 1;
            }
        }
    }
    calls.into_iter()
}

/// Returns a sample that has every collective, in one staging chunk and in several.
pub fn sample_of_calls() -> impl Iterator<Item = Call> {
    of_counts([0, 5, 1000, 150_001])
        .chain(of_every_type_and_operator().step_by(37))
        .chain(sums_and_gathers(200_003).step_by(3))
}

pub fn check_sample(comm: Comm, gpu: Gpu) {
    check_calls(comm, gpu, Gpu::device, sample_of_calls());
}

pub fn check_all(comm: Comm, gpu: Gpu) {
    let calls = of_every_type_and_operator().chain(of_every_size(100_000)).chain(sums_and_gathers(700_001));
    check_calls(comm, gpu, Gpu::device, calls);
}

#[test]
fn staged_in_threads() {
    staged(|| gpu_threads(3, check_all));
}

#[test]
fn on_peer_memory_in_threads() {
    on_peer_memory(|| gpu_threads(3, check_all));
}

#[test]
fn in_processes() {
    on_each_path(|| gpu_processes(2, check_sample));
    on_host_scratch(|| gpu_processes(2, check_sample));
}

#[test]
fn three_ranks_over_tcp() {
    log_of(&[("GXCL_TRANSPORTS", "tcp")], || gpu_threads(3, check_sample));
}

#[test]
fn one_rank() {
    gpu_processes(1, check_sample);
}

#[test]
fn the_kernels_follow_the_reduction_tree_with_any_number_of_ranks() {
    for ranks in 4..=8 {
        let small_calls = || of_every_type_and_operator().filter(|call| call.count == 130).skip(ranks).step_by(17);
        let calls = || {
            small_calls().chain(of_counts([70_001]).step_by(5)).chain(sums_and_gathers(70_001).skip(ranks).step_by(5))
        };
        on_peer_memory(|| gpu_threads(ranks, |comm, gpu| check_calls(comm, gpu, Gpu::device, calls())));
    }
}

/// The rank with pageable memory has proxied launches, while the others have direct ones.
#[test]
fn each_rank_with_another_kind_of_memory() {
    let allocators = [Gpu::device, Gpu::managed, Gpu::pinned, Gpu::pageable];
    let test =
        || gpu_threads(4, |comm, gpu| check_calls(comm, gpu, allocators[comm.rank], sample_of_calls().step_by(3)));
    on_peer_memory(test);
    staged(test);
}

#[test]
fn host_and_device_ranks_together() {
    on_each_transport(|_| {
        processes_before_init(3, |rank| {
            if rank == 1 {
                let gpu = Gpu::open(0);
                let comm = Comm::from_env();
                assert_eq!(comm.cuda_device(), 0);
                check_sample(comm, gpu);
            } else {
                let comm = Comm::from_env();
                assert_eq!(comm.cuda_device(), -1);
                for call in sample_of_calls() {
                    call.check(comm);
                }
            }
        });
    });
}
