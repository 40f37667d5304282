//! A failure releases the kernels, marks their outputs, and shows in the status.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// Rank 0 queues calls that rank 1 never makes, and `end` has to free them.
fn stranded(absentee: impl Fn(Comm), end: impl Fn(Comm)) {
    let logs = on_each_path(|| {
        let (is_queued, is_over) = (Counter::new(), Counter::new());
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                is_queued.wait_for(1);
                absentee(comm);
                return is_over.wait_for(1);
            }
            let (input, memory, stream) = (gpu.floats(100_000, 1.0), gpu.floats(103_000, 0.0), gpu.stream());
            // More pieces than the kernel's arguments hold, with gaps between them.
            let pieces: Vec<_> = (0..70).map(|index| memory.part(400_001 + 150 * index, 67 + index)).collect();
            ok(comm.sum_on(input, memory.part(0, 400_000), stream));
            ok(group(|| pieces.iter().for_each(|&piece| ok(comm.recv_on(piece, 1, stream)))));
            sleep_ms(50);
            assert!(is_busy(stream));
            is_queued.add(1);
            end(comm);
            sync(stream);
            let mut expected = vec![0; memory.len];
            for part in pieces.into_iter().chain([memory.part(0, 400_000)]) {
                expected[part.start as usize - memory.start as usize..][..part.len].fill(0xff);
            }
            assert!(memory.read() == expected, "the marks are not exactly on the outputs");
            input.assert_all(1.0);
            is_over.add(1);
        })
    });
    logs.iter().for_each(|log| assert_eq!(log.matches("on rank 0: a call on a stream has failed").count(), 1, "{log}"));
}

#[test]
fn abort() {
    stranded(drop, |comm| std::thread::spawn(move || ok(gxclCommAbort({ comm }.raw))).join().unwrap());
}

#[test]
fn abort_gives_the_stream_a_moment_to_reach_its_calls() {
    gpu_processes(1, |comm, gpu| {
        let (buffer, stream) = (gpu.floats(10, 1.0), gpu.stream());
        let gate = gpu.gate().hold(stream);
        ok(comm.sum_on(buffer, buffer, stream));
        std::thread::spawn(move || (sleep_ms(100), gate.open()));
        ok(gxclCommAbort(comm.raw));
        assert!(!is_busy(stream));
        buffer.assert_marked();
    });
}

#[test]
fn revoke() {
    stranded(drop, |comm| {
        ok(gxclCommRevoke(comm.raw, 0));
        assert_eq!(comm.status(), gxclSuccess);
        fails(comm.barrier(), gxclInvalidUsage, &["revoked"]);
    });
}

#[test]
fn a_timeout() {
    stranded(drop, |comm| {
        ok(gxclCommSetTimeout(comm.raw, 200));
        fails(comm.status_after(gxclSuccess), gxclTimeout, &["AllReduce(count 100000", "rank 1"]);
        fails(comm.barrier(), gxclTimeout, &["rank 1"]);
        comm.destroy();
    });
}

#[test]
fn a_dead_peer() {
    stranded(
        |_| unsafe { libc::_exit(0) },
        |comm| {
            fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1"]);
            assert_eq!(comm.failed_ranks(), [1]);
        },
    );
}

#[test]
fn a_peer_that_destroys() {
    stranded(Comm::destroy, |comm| fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1"]));
}

/// The first chunks of the two calls are alike.
#[test]
fn a_mismatch_names_both_whole_calls() {
    on_each_path(|| {
        gpu_threads(2, |comm, gpu| {
            let (buffer, stream) = (gpu.floats((2 + comm.rank) << 20, 1.0), gpu.stream());
            // The failure can be known before a thread has returned from the launch that the two share.
            assert!([gxclSuccess, gxclInvalidUsage].contains(&comm.sum_on(buffer, buffer, stream)));
            sync(stream);
            fails(comm.status(), gxclInvalidUsage, &["count 2097152", "count 3145728"]);
            buffer.assert_marked();
        })
    });
}

#[test]
fn counts_of_all_to_all_v_that_differ() {
    gpu_processes(2, |comm, gpu| {
        let ([send, recv], counts) = ([0; 2].map(|_| gpu.device(4 << 20)), [[1 << 20, 2 << 20], [1 << 20; 2]]);
        let (sent, expected) = (counts[comm.rank].as_ptr(), counts[1].as_ptr());
        ok(unsafe { gxclAlltoAllv(send.start, sent, null(), recv.start, expected, null(), U8, comm.raw, LEGACY) });
        sync(LEGACY);
        fails(comm.status(), gxclInvalidUsage, &["rank 0 sends 2097152 bytes to rank 1, which expects 1048576"]);
        recv.part(0, 2 << 20).assert_marked();
    });
}

#[test]
fn abort_frees_a_call_on_pageable_memory_and_a_destroy() {
    for is_pageable in [true, false] {
        let is_over = Counter::new();
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                return is_over.wait_for(1);
            }
            let buffer = if is_pageable { gpu.pageable(400) } else { gpu.device(400) };
            let watchdog = std::thread::spawn(move || (sleep_ms(300), ok(gxclCommAbort({ comm }.raw))));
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
