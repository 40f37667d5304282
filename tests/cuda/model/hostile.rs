//! gxcl on a driver that behaves as badly as CUDA allows, and on GPUs that fail.

use crate::calls::*;
use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;
use crate::{colocated, conformance, graphs, lifecycle, streams, transfers};

const WORST_MODES: (&str, &str) = ("TEST_CUDA_MODES", "one-queue,short-queue,syncing");
const TWO_GPUS: (&str, &str) = ("TEST_CUDA_DEVICES", "2");
const CUDA_PEER: (&str, &str) = ("GXCL_TRANSPORTS", "cuda-peer");

#[test]
fn the_conformance_suite_in_processes_on_two_gpus() {
    log_of(&[WORST_MODES, TWO_GPUS], || {
        on_each_path(|| gpu_processes(2, conformance::check_sample));
    });
}

#[test]
#[ignore = "slow tier"]
fn the_whole_conformance_suite_in_threads() {
    log_of(&[WORST_MODES], || {
        on_host_scratch(|| gpu_threads(3, conformance::check_all));
        log_of(&[("GXCL_TRANSPORTS", "tcp")], || gpu_threads(3, conformance::check_all));
    });
}

#[test]
#[ignore = "slow tier"]
fn the_whole_conformance_suite_in_processes_on_two_gpus() {
    log_of(&[WORST_MODES, TWO_GPUS], || {
        on_peer_memory(|| gpu_processes(2, conformance::check_all));
        on_host_scratch(|| gpu_processes(2, conformance::check_all));
    });
}

#[test]
fn queues_frees_splits_and_graphs() {
    log_of(&[WORST_MODES], || {
        on_each_path(|| {
            gpu_threads(3, |comm, gpu| {
                streams::many_calls_without_waiting(comm, gpu);
                streams::frees_and_loads_during_calls(comm, gpu);
                colocated::share_the_legacy_stream(comm, gpu);
                transfers::exchanges_with_all(comm, gpu);
                lifecycle::splits_and_finalizes(comm, gpu);
            });
            gpu_processes(2, graphs::replays_mixed_with_eager_calls);
        });
    });
}

#[test]
fn one_thread_drives_several_gpus_with_one_rank_or_two() {
    for modes in [WORST_MODES, ("TEST_CUDA_MODES", "")] {
        log_of(&[modes, ("TEST_CUDA_DEVICES", "3")], || {
            on_each_path(|| colocated::one_thread_drives(&[2, 0, 1, 0]));
        });
    }
}

/// Rank 1's buffer is too short, so its kernel faults in the call. Its process lives on.
#[test]
fn a_kernel_that_faults_is_an_error_on_all_ranks() {
    log_of(&[("GXCL_HOP_BUDGET_MS", "1000")], || {
        on_each_path(|| {
            let failed_ranks = Counter::new();
            gpu_processes(2, |comm, gpu| {
                let real_len = if comm.rank == 0 { 4000 } else { 400 };
                let buffer = Buffer { len: 4000, ..gpu.device(real_len) };
                ok(comm.sum_on(buffer, buffer, LEGACY));
                fails(comm.status_after(gxclSuccess), gxclTimeout, &["has made no progress", "rank 1"]);
                comm.destroy();
                failed_ranks.add(1);
                failed_ranks.wait_for(2);
            })
        });
    });
}

#[test]
fn a_peer_that_is_stopped_in_a_call_over_peer_memory_is_found_silent() {
    log_of(&[("GXCL_LIVENESS_MS", "500"), ("GXCL_HOP_BUDGET_MS", "0")], || {
        on_peer_memory(|| {
            let ranks_in_call = Counter::new();
            let mut ranks = start_on_gpus(2, |comm, gpu| {
                let buffer = gpu.device(1 << 30);
                ok(comm.sum_on(buffer, buffer, LEGACY));
                ranks_in_call.add(1);
                fails(comm.status_after(gxclSuccess), gxclTimeout, &["rank 1 has been silent"]);
            });
            ranks_in_call.wait_for(2);
            sleep_ms(100);
            ranks[1].signal(libc::SIGSTOP);
            ranks.remove(0).join();
        });
    });
}

/// The thread that runs the probe can be held up in the driver, behind the kernel that waits for its next launch.
#[test]
fn the_probe_ends_while_another_thread_frees() {
    log_of(&[WORST_MODES, CUDA_PEER, TWO_GPUS], || {
        let gpu = Gpu::open(0);
        gpu.spawn(move || {
            loop {
                gpu.device(64).free();
            }
        });
        for _ in 0..2 {
            for rank in init_all(&[0, 1]) {
                rank.comm.destroy();
            }
        }
    });
}

#[test]
fn abort_does_not_wait_for_a_call_that_is_stuck_in_the_driver() {
    log_of(&[WORST_MODES], || {
        let is_over = Counter::new();
        gpu_processes(2, |pair, gpu| {
            let alone = pair.split(pair.rank as i32, 0).unwrap();
            if pair.rank == 0 {
                // Rank 1 never joins this barrier, so the launches behind it fill the queue until one blocks.
                ok(pair.barrier());
                let filling = gpu.spawn(move || while alone.barrier() == gxclSuccess {});
                sleep_ms(100);
                alone.abort();
                pair.abort();
                filling.join().unwrap();
                is_over.add(1);
            }
            is_over.wait_for(1);
        });
    });
}

/// The abort cannot hand the stuck call to a thread, and so must wait for it, and still free the communicator.
#[test]
fn abort_needs_no_thread() {
    log_of(&[WORST_MODES], || {
        let is_over = Counter::new();
        gpu_processes(2, |pair, gpu| {
            let alone = pair.split(pair.rank as i32, 0).unwrap();
            if pair.rank == 0 {
                ok(pair.barrier());
                let filling = gpu.spawn(move || while alone.barrier() == gxclSuccess {});
                let freeing = gpu.spawn(move || {
                    sleep_ms(1500);
                    pair.abort();
                });
                sleep_ms(100);
                forbid_new_threads();
                alone.abort();
                fails(gxclCommAbort(alone.raw), gxclInvalidArgument, &["destroyed"]);
                filling.join().unwrap();
                freeing.join().unwrap();
                assert!(!lifecycle::has_proxy_thread_after_a_moment());
                is_over.add(1);
            }
            is_over.wait_for(1);
        });
    });
}

/// Makes `clone` and `clone3` fail on the calling thread, as they do when a process has too many threads.
fn forbid_new_threads() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step =
        |code: u32, k: u32, skipped_if_true| libc::sock_filter { code: code as u16, jt: skipped_if_true, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone3 as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EAGAIN as u32, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) }, 0);
    assert!(std::thread::Builder::new().spawn(|| {}).is_err());
}

/// In this mode loading a module and allocating wait for the device, which the gate holds up.
#[test]
fn a_non_blocking_init_returns_while_the_gpu_is_busy() {
    log_of(&[WORST_MODES], || {
        let gpu = Gpu::open(0);
        let gate = gpu.hold(LEGACY);
        let comm = Comm::begin(unique_id(), 0, 1);
        sleep_ms(50);
        assert_eq!(comm.status(), gxclInProgress);
        assert_eq!(comm.cuda_device(), 0);
        gate.open();
        ok(comm.status_after(gxclInProgress));
        comm.assert_sums_on(gpu, 10);
    });
}

/// The call would take more blocks than the stream has multiprocessors.
#[test]
fn a_stream_of_a_green_context_gets_fewer_blocks() {
    on_each_path(|| {
        gpu_processes(2, |comm, gpu| {
            let create: extern "C" fn(usize) -> Stream = function_of_test_driver(c"testCudaCreateGreenStream");
            let stream = if comm.rank == 0 { create(2) } else { gpu.stream() };
            let buffer = gpu.floats(300_000, comm.own_value());
            ok(comm.sum_on(buffer, buffer, stream));
            sync(stream);
            buffer.assert_all(3.0);
        })
    });
}

/// Only eight allocations succeed, and the communicators would need 24 if none took over another's.
#[test]
fn communicators_that_are_aborted_while_idle_leave_their_memory_to_the_next() {
    log_of(&[("TEST_CUDA_RESULT", "cuMemAlloc_v2,2,8")], || {
        on_peer_memory(|| {
            for _ in 0..6 {
                for rank in init_all(&[0; 2]) {
                    rank.comm.abort();
                }
                sleep_ms(20);
            }
        });
    });
}

#[test]
fn after_the_programs_own_fault_nothing_hangs() {
    log_of(&[], || {
        gpu_processes(1, |comm, gpu| {
            let buffer = gpu.device(400);
            let other = one_rank_comm();
            let gate = gpu.hold(LEGACY);
            gpu.add(Buffer { len: 4000, ..buffer }, 1.0, LEGACY);
            ok(other.sum_on(buffer, buffer, LEGACY));
            gate.open_after_ms(50);
            fails(comm.sum_on(buffer, gpu.pageable(400), LEGACY), gxclUnhandledCudaError, &["ILLEGAL_ADDRESS"]);
            other.destroy();
        })
    });
}
