//! A failure ends the kernels, poisons their outputs, and shows in the communicator's status.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// Rank 0 enqueues calls that rank 1 never makes. Then each rank runs its action, and between them those must make the
/// calls fail.
fn check_unmatched_calls_fail(rank_1_action: impl Fn(Comm), rank_0_action: impl Fn(Comm)) {
    let logs = on_each_path(|| {
        let is_enqueued = Counter::new();
        let is_over = Counter::new();
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                is_enqueued.wait_for(1);
                rank_1_action(comm);
                is_over.wait_for(1);
                return;
            }
            let input = gpu.floats(100_000, 1.0);
            let memory = gpu.floats(112_000, 0.0);
            let stream = gpu.stream();
            let sum = memory.slice(0, 400_000);
            // There are more receive buffers than the kernel's arguments hold, with gaps between them.
            let pieces: Vec<_> = (0..300).map(|index| memory.slice(400_001 + 150 * index, 67 + index % 70)).collect();
            ok(comm.sum_on(input, sum, stream));
            ok(group(|| {
                for &piece in &pieces {
                    ok(comm.recv_on(piece, 1, stream));
                }
            }));
            sleep_ms(50);
            assert!(is_busy(stream));
            is_enqueued.add(1);
            rank_0_action(comm);
            sync(stream);

            let mut expected = vec![0; memory.len];
            for output in pieces.into_iter().chain([sum]) {
                let offset = output.start as usize - memory.start as usize;
                expected[offset..][..output.len].fill(0xff);
            }
            assert!(memory.read() == expected, "the 0xFF bytes are not exactly on the outputs");
            input.assert_all(1.0);
            is_over.add(1);
        })
    });
    for log in logs {
        assert_eq!(log.matches("on rank 0: a call on a stream has failed").count(), 1, "{log}");
    }
}

fn do_nothing(_: Comm) {}

#[test]
fn an_abort_from_another_thread() {
    check_unmatched_calls_fail(do_nothing, |comm| std::thread::spawn(move || comm.abort()).join().unwrap());
}

#[test]
fn abort_gives_the_stream_a_moment_to_reach_its_calls() {
    gpu_processes(1, |comm, gpu| {
        let buffer = gpu.floats(10, 1.0);
        let stream = gpu.stream();
        let gate = gpu.hold(stream);
        ok(comm.sum_on(buffer, buffer, stream));
        gate.open_after_ms(100);
        comm.abort();
        assert!(!is_busy(stream));
        buffer.assert_poisoned();
    });
}

#[test]
fn a_revoke() {
    check_unmatched_calls_fail(do_nothing, |comm| {
        ok(gxclCommRevoke(comm.raw, 0));
        assert_eq!(comm.status(), gxclSuccess);
        fails(comm.barrier(), gxclInvalidUsage, &["revoked"]);
    });
}

#[test]
fn a_timeout() {
    check_unmatched_calls_fail(do_nothing, |comm| {
        ok(gxclCommSetTimeout(comm.raw, 200));
        fails(comm.status_after(gxclSuccess), gxclTimeout, &["AllReduce(count 100000", "rank 1"]);
        fails(comm.barrier(), gxclTimeout, &["rank 1"]);
        comm.destroy();
    });
}

#[test]
fn a_dead_peer() {
    check_unmatched_calls_fail(
        |_| unsafe { libc::_exit(0) },
        |comm| {
            fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1"]);
            assert_eq!(comm.failed_ranks(), [1]);
        },
    );
}

#[test]
fn a_peer_that_destroys() {
    check_unmatched_calls_fail(Comm::destroy, |comm| {
        fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1"])
    });
}

/// A staged call of many chunks counts as one, and so does a group's call on the kernels.
#[test]
fn a_mismatch_has_the_number_of_the_programs_call() {
    on_each_path(|| {
        gpu_processes(2, |comm, gpu| {
            comm.assert_sums_on(gpu, 500_000);
            let buffer = gpu.floats(10 + comm.rank, 1.0);
            ok(comm.sum_on(buffer, buffer, LEGACY));
            sync(LEGACY);
            fails(comm.status(), gxclInvalidUsage, &["collective call 1 differs", "count 10", "count 11"]);
        })
    });
}

/// The first staging chunks of the two calls are alike, so only the whole calls show the mismatch.
#[test]
fn a_mismatch_names_both_whole_calls() {
    on_each_path(|| {
        gpu_threads(2, |comm, gpu| {
            let buffer = gpu.floats((2 + comm.rank) << 20, 1.0);
            let stream = gpu.stream();
            // The failure can be known before a thread has returned from the launch that the two share.
            assert!(matches!(comm.sum_on(buffer, buffer, stream), gxclSuccess | gxclInvalidUsage));
            sync(stream);
            fails(comm.status(), gxclInvalidUsage, &["count 2097152", "count 3145728"]);
            buffer.assert_poisoned();
        })
    });
}

#[test]
fn counts_of_all_to_all_v_that_differ() {
    on_each_path(check_counts_of_all_to_all_v_that_differ);
}

fn check_counts_of_all_to_all_v_that_differ() {
    gpu_processes(2, |comm, gpu| {
        let send = gpu.device(4 << 20);
        let recv = gpu.device(4 << 20);
        let send_counts = if comm.rank == 0 { [1 << 20, 2 << 20] } else { [1 << 20; 2] };
        let recv_counts = [1 << 20; 2];
        ok(unsafe {
            gxclAlltoAllv(
                send.start,
                send_counts.as_ptr(),
                null(),
                recv.start,
                recv_counts.as_ptr(),
                null(),
                U8,
                comm.raw,
                LEGACY,
            )
        });
        sync(LEGACY);
        fails(comm.status(), gxclInvalidUsage, &["rank 0 sends 2097152 bytes to rank 1, which expects 1048576"]);
        recv.slice(0, 2 << 20).assert_poisoned();
    });
}

/// On pageable memory the call itself blocks. On device memory it returns, and the destroy after it blocks.
#[test]
fn abort_frees_a_call_on_pageable_memory_and_a_destroy() {
    for allocate in [Gpu::pageable, Gpu::device] {
        let is_over = Counter::new();
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                is_over.wait_for(1);
                return;
            }
            let buffer = allocate(gpu, 400);
            let watchdog = std::thread::spawn(move || {
                sleep_ms(300);
                comm.abort();
            });
            match comm.sum_on(buffer, buffer, LEGACY) {
                gxclSuccess => fails(gxclCommDestroy(comm.raw), gxclInvalidArgument, &["has been destroyed"]),
                failure => fails(failure, gxclInvalidUsage, &["aborted"]),
            }
            watchdog.join().unwrap();
            sync(LEGACY);
            is_over.add(1);
        });
    }
}

#[test]
fn a_rank_may_finish_and_exit_first() {
    on_each_path(|| {
        for _ in 0..3 {
            gpu_processes(3, |comm, gpu| {
                comm.assert_sums_on(gpu, 100_000);
                assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
                unsafe { libc::exit(0) }
            });
        }
    });
}
