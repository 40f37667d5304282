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
fn a_peer_that_is_stopped_in_a_call_over_peer_memory_is_found_silent() {
    log_of(&[("GXCL_LIVENESS_MS", "500"), ("GXCL_HOP_BUDGET_MS", "0")], || {
        on_peer_memory(|| {
            let has_begun = Counter::new();
            let mut ranks = start_on_gpus(2, |comm, gpu| {
                let buffer = gpu.device(1 << 30);
                ok(comm.sum_on(buffer, buffer, LEGACY));
                has_begun.add(1);
                fails(comm.status_after(gxclSuccess), gxclTimeout, &["rank 1 has been silent"]);
            });
            has_begun.wait_for(2);
            sleep_ms(100);
            ranks[1].signal(libc::SIGSTOP);
            ranks.remove(0).join();
        });
    });
}

/// The thread that serves the test's kernel can itself be held up in the driver, by that kernel.
#[test]
fn the_test_of_peer_memory_ends_while_another_thread_frees() {
    log_of(&[WORST, ("GXCL_TRANSPORTS", "cuda-peer"), ("TEST_CUDA_DEVICES", "2")], || {
        let gpu = Gpu::open(0);
        std::thread::spawn(move || {
            loop {
                cuda(unsafe { cuMemFree_v2(gpu.enter().device(64).start as u64) });
            }
        });
        (0..2).for_each(|_| siblings::init_all(&[0, 1]).into_iter().for_each(|rank| rank.0.destroy()));
    });
}

#[test]
fn abort_does_not_wait_for_a_call_that_is_stuck_in_the_driver() {
    log_of(&[WORST], || {
        let is_over = Counter::new();
        gpu_processes(2, |stuck, gpu| {
            let other = stuck.split(stuck.rank as i32, 0).unwrap();
            if stuck.rank == 0 {
                ok(stuck.barrier());
                let filling =
                    std::thread::spawn(move || (gpu.enter(), (0..).find(|_| other.barrier() != gxclSuccess)).1);
                sleep_ms(100);
                [other, stuck].into_iter().for_each(|comm| ok(gxclCommAbort(comm.raw)));
                filling.join().unwrap();
                is_over.add(1);
            }
            is_over.wait_for(1);
        });
    });
}

#[test]
fn communicators_that_are_aborted_at_rest_leave_their_memory_to_the_next() {
    log_of(&[("TEST_CUDA_RESULT", "cuMemAlloc_v2,2,8")], || {
        on_peer_memory(|| {
            for _ in 0..6 {
                siblings::init_all(&[0; 2]).into_iter().for_each(|rank| ok(gxclCommAbort(rank.0.raw)));
                sleep_ms(20);
            }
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
