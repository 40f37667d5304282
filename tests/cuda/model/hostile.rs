//! The driver at its worst.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;
use crate::{conformance, graphs, lifecycle, siblings, streams, transfers};

const WORST: (&str, &str) = ("TEST_CUDA_MODES", "one-queue,short-queue,syncing");

#[test]
fn the_conformance_suite_in_processes_on_two_gpus() {
    log_of(&[WORST, ("TEST_CUDA_DEVICES", "2")], || {
        drop(on_each_path(|| gpu_processes(2, conformance::conforms_briefly)))
    });
}

#[test]
fn the_conformance_suite_in_threads() {
    log_of(&[WORST], || {
        gpu_threads(3, conformance::conforms_briefly);
        on_peer_memory(|| gpu_threads(3, conformance::conforms_briefly));
    });
}

#[test]
#[ignore = "slow tier"]
fn the_whole_conformance_suite() {
    log_of(&[WORST], || drop(on_each_path(|| gpu_threads(3, conformance::conforms))));
    log_of(&[WORST, ("TEST_CUDA_DEVICES", "2")], || drop(on_each_path(|| gpu_processes(2, conformance::conforms))));
}

#[test]
fn queues_frees_splits_and_graphs() {
    log_of(&[WORST], || {
        on_each_path(|| {
            gpu_threads(3, |comm, gpu| {
                streams::many_calls_without_waiting(comm, gpu);
                streams::frees_and_loads_during_calls(comm, gpu);
                siblings::share_the_legacy_stream(comm, gpu);
                transfers::exchanges_with_all(comm, gpu);
                lifecycle::splits_and_finalizes(comm, gpu);
            });
            gpu_processes(2, graphs::replays_mixed_with_eager_calls);
        });
    });
}

#[test]
fn one_thread_drives_several_gpus_with_one_rank_or_two() {
    for modes in [WORST, ("TEST_CUDA_MODES", "")] {
        log_of(&[modes, ("TEST_CUDA_DEVICES", "3")], || {
            drop(on_each_path(|| siblings::one_thread_drives(&[2, 0, 1, 0])))
        });
    }
}

#[test]
fn peer_memory_that_loses_writes_is_not_used() {
    let variables = [("TEST_CUDA_MODES", "deaf-peers"), ("TEST_CUDA_DEVICES", "2"), ("GXCL_TRANSPORTS", "cuda-peer")];
    let log = log_of(&variables, || gpu_processes(2, |comm, gpu| comm.assert_sums_on(gpu, 1000)));
    assert_eq!(
        log.matches("cuda-peer is not used, and calls are staged through the host: what peers write").count(),
        2,
        "{log}"
    );
}

#[test]
fn peer_memory_that_one_rank_cannot_open_is_not_used() {
    let log = log_of(&[("GXCL_TRANSPORTS", "cuda-peer"), ("GXCL_DEBUG", "INFO")], || {
        let job = unique_name();
        let start = |rank| {
            Child::spawn(|| {
                place_in(&job, rank, 2);
                set_env("TEST_CUDA_RESULT", format!("cuIpcOpenMemHandle_v2,1,{rank}"));
                let gpu = Gpu::open(0);
                Comm::from_env().assert_sums_on(gpu, 1000);
            })
        };
        [0, 1].map(start).into_iter().for_each(Child::join);
    });
    assert!(log.contains("cannot open the memory of rank 1") && log.matches("with host staging").count() == 2, "{log}");
}

#[test]
fn peer_memory_is_used_only_when_it_is_named() {
    let log = log_of(&[("GXCL_DEBUG", "INFO")], || gpu_processes(2, |_, _| {}));
    assert_eq!(log.matches("with host staging").count(), 2, "{log}");
}

/// Rank 1's kernel dies in the call, and its process lives on.
#[test]
fn a_kernel_that_faults_is_an_error_on_all_ranks() {
    log_of(&[("GXCL_HOP_BUDGET_MS", "1000")], || {
        on_each_path(|| {
            let has_failed = Counter::new();
            gpu_processes(2, |comm, gpu| {
                let buffer = Buffer { len: 4000, ..gpu.device([4000, 400][comm.rank]) };
                ok(comm.sum_on(buffer, buffer, LEGACY));
                fails(comm.status_after(gxclSuccess), gxclTimeout, &["has made no progress", "rank 1"]);
                comm.destroy();
                has_failed.add(1);
                has_failed.wait_for(2);
            })
        });
    });
}

#[test]
fn after_the_programs_own_fault_nothing_hangs() {
    log_of(&[], || {
        gpu_processes(1, |comm, gpu| {
            let (buffer, gate, other) = (gpu.device(400), gpu.gate(), Comm::init(unique_id(), 0, 1));
            gate.hold(LEGACY);
            gpu.add(Buffer { len: 4000, ..buffer }, 1.0, LEGACY);
            ok(other.sum_on(buffer, buffer, LEGACY));
            std::thread::spawn(move || (sleep_ms(50), gate.open()));
            fails(comm.sum_on(buffer, gpu.pageable(400), LEGACY), gxclUnhandledCudaError, &["ILLEGAL_ADDRESS"]);
            other.destroy();
        })
    });
}
