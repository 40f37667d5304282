//! The conformance suite on device buffers: the oracle's bits, as on the host, and nothing else written.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::call::{Call, Kind};
use crate::support::cases::{of_counts, of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::{ElementType, Operator};

#[track_caller]
pub fn check_in(comm: Comm, gpu: Gpu, allocate: fn(Gpu, usize) -> Buffer, calls: impl Iterator<Item = Call>) {
    let calls: Vec<_> = calls.collect();
    let largest = calls.iter().map(|call| call.memory_needed(comm.ranks)).max().unwrap();
    let (buffer, stream, mut memory) = (allocate(gpu, largest), gpu.stream(), vec![0; largest]);
    for call in calls {
        call.check_through(comm, &mut memory, |memory, make| {
            buffer.write(memory);
            ok(make(buffer.start.cast(), stream));
            sync(stream);
            memory.copy_from_slice(&buffer.part(0, memory.len()).read());
        });
    }
    assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
}

/// What peer memory carries, at sizes for one tile, several lanes, two shots, and several rounds in a lane.
pub fn of_peer_memory(largest: usize) -> impl Iterator<Item = Call> {
    let kinds = [Kind::AllReduce, Kind::ReduceScatter, Kind::AllGather].into_iter();
    let pairs =
        kinds.flat_map(|kind| [ElementType::F32, ElementType::F16, ElementType::Bf16].map(|element| (kind, element)));
    let cases = pairs.flat_map(move |(kind, element)| {
        [1, 254, 20_011, if kind == Kind::AllReduce { largest } else { largest / 4 }]
            .map(|count| (kind, element, count))
    });
    // Seeds of 0 put rank 0's buffers on vector boundaries.
    cases.enumerate().flat_map(|(index, (kind, element, count))| {
        [(0, Operator::Sum), (index + 1, Operator::Average)].map(|(seed, operator)| {
            let call = Call::new(kind, element, count, seed);
            Call { operator: call.operator.and(Some(operator)), in_place: (index + seed / 2) % 2 == 0, ..call }
        })
    })
}

/// Every collective, in one chunk and in several.
pub fn sample() -> impl Iterator<Item = Call> {
    of_counts([0, 5, 1000, 150_001])
        .chain(of_every_type_and_operator().step_by(37))
        .chain(of_peer_memory(200_003).step_by(3))
}

pub fn conforms_briefly(comm: Comm, gpu: Gpu) {
    check_in(comm, gpu, Gpu::device, sample());
}

pub fn conforms(comm: Comm, gpu: Gpu) {
    check_in(
        comm,
        gpu,
        Gpu::device,
        of_every_type_and_operator().chain(of_every_size(100_000)).chain(of_peer_memory(700_001)),
    );
}

#[test]
fn staged_in_threads() {
    gpu_threads(3, conforms);
}

#[test]
fn on_peer_memory_in_threads() {
    on_peer_memory(|| gpu_threads(3, conforms));
}

#[test]
fn in_processes() {
    on_each_path(|| gpu_processes(2, conforms_briefly));
}

#[test]
fn over_tcp_among_three() {
    log_of(&[("GXCL_TRANSPORTS", "tcp")], || gpu_threads(3, conforms_briefly));
}

#[test]
fn alone() {
    gpu_processes(1, conforms_briefly);
}

#[test]
fn the_tree_on_peer_memory() {
    for ranks in [5, 8] {
        on_peer_memory(|| gpu_threads(ranks, |comm, gpu| check_in(comm, gpu, Gpu::device, of_peer_memory(70_001))));
    }
}

/// Also shows that one rank's host buffers take all ranks off peer memory.
#[test]
fn each_rank_with_another_kind_of_memory() {
    let kinds = [Gpu::device, Gpu::managed, Gpu::pinned, Gpu::pageable];
    on_peer_memory(|| gpu_threads(4, |comm, gpu| check_in(comm, gpu, kinds[comm.rank], sample().step_by(3))));
}

#[test]
fn host_and_device_ranks_together() {
    on_each_transport(|_| {
        let job = unique_name();
        let start = |rank| {
            Child::spawn(|| {
                place_in(&job, rank, 3);
                let (gpu, comm) = ((rank == 1).then(|| Gpu::open(0)), Comm::from_env());
                assert_eq!(comm.cuda_device(), if rank == 1 { 0 } else { -1 });
                match gpu {
                    Some(gpu) => conforms_briefly(comm, gpu),
                    None => sample().for_each(|call| call.check(comm)),
                }
            })
        };
        [0, 1, 2].map(start).into_iter().for_each(Child::join);
    });
}
