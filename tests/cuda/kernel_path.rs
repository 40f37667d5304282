//! What is particular to the calls that kernels carry out among themselves.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;
use crate::transfers::with_message;

/// Returns an operator that the kernels lack, so that a call with it is staged.
pub fn compressed_sum(comm: Comm) -> i32 {
    let mut operator = SUM;
    ok(unsafe {
        gxclRedOpCreateCompressedSum(
            (&raw mut operator).cast(),
            gxclCompression_t::gxclCompressionBf16 as i32,
            comm.raw,
        )
    });
    operator
}

pub fn reduce_in_place(comm: Comm, buffer: Buffer, operator: i32, stream: Stream) -> gxclResult_t {
    unsafe { gxclAllReduce(buffer.start, buffer.start, buffer.len / 4, F32, operator, comm.raw, stream) }
}

/// Asserts that the stream drains, and that the communicator has then failed like this.
#[track_caller]
fn assert_fails(comm: Comm, expected: gxclResult_t, words: &[&str]) {
    sync(LEGACY);
    fails(comm.status(), expected, words);
}

#[test]
fn it_is_the_default_and_can_be_turned_off() {
    let ranks_on_kernels = |variables: &[(&str, &str)]| {
        let variables = [variables, &[("GXCL_DEBUG", "INFO")]].concat();
        log_of(&variables, || gpu_processes(2, |comm, gpu| comm.assert_sums_on(gpu, 10))).matches("with cuda-").count()
    };
    assert_eq!(ranks_on_kernels(&[]), 2);
    assert_eq!(ranks_on_kernels(&[("NCCL_P2P_DISABLE", "0"), ("NCCL_P2P_LEVEL", "NVL")]), 2);
    assert_eq!(ranks_on_kernels(&[("NCCL_P2P_DISABLE", "1")]), 0);
    assert_eq!(ranks_on_kernels(&[("NCCL_P2P_LEVEL", "LOC")]), 0);
    assert_eq!(ranks_on_kernels(&[("GXCL_TRANSPORTS", "shm,tcp")]), 0);
}

#[test]
fn one_rank_that_turns_it_off_does_so_for_all() {
    let log = log_of(&[("GXCL_DEBUG", "INFO")], || {
        processes_before_init(2, |rank| {
            set_env("NCCL_P2P_DISABLE", rank);
            let gpu = Gpu::open(rank);
            Comm::from_env().assert_sums_on(gpu, 10);
        })
    });
    assert_eq!(log.matches("with host staging").count(), 2, "{log}");
}

/// Rank 0 makes each call by itself, and rank 1 makes all in one group, which the staged ones make a proxied launch.
#[test]
fn direct_staged_and_empty_calls_and_splits_share_one_order() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let buffer = gpu.floats(5000, 1.0);
            let staged_sum = compressed_sum(comm);
            let calls = || {
                for operator in [SUM, staged_sum, SUM] {
                    ok(reduce_in_place(comm, buffer, operator, LEGACY));
                    ok(reduce_in_place(comm, buffer.slice(0, 0), operator, LEGACY));
                }
            };
            for _ in 0..2 {
                if comm.rank == 0 {
                    calls()
                } else {
                    ok(group(calls))
                }
                comm.duplicate().destroy();
            }
            sync(LEGACY);
            buffer.assert_all(64.0);

            // Each round has had six calls, and a split counts as two.
            ok(reduce_in_place(comm, buffer, if comm.rank == 0 { SUM } else { staged_sum }, LEGACY));
            assert_fails(comm, gxclInvalidUsage, &["collective call 16 differs"]);
            buffer.assert_poisoned();
        })
    });
}

/// The host is not on the path, so it may fall behind the kernels by more calls than they keep on record.
#[test]
fn a_mismatch_is_named_after_many_calls_in_one_replay() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let stream = gpu.stream();
            let buffer = gpu.floats(10, 1.0);
            let empty_calls = || (0..30).for_each(|_| ok(comm.sum_on(buffer.slice(0, 0), buffer.slice(0, 0), stream)));
            let graph = gpu.capture(stream, || (0..20).for_each(|_| ok(group(empty_calls))));
            graph.launch(stream);
            sync(stream);
            let own_part = buffer.slice(0, 4 + 4 * comm.rank);
            ok(comm.sum_on(own_part, own_part, LEGACY));
            assert_fails(comm, gxclInvalidUsage, &["collective call 600 differs", "count 1,", "count 2,"]);
        })
    });
}

#[test]
fn an_empty_call_that_one_rank_makes_fails_the_next() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let buffer = gpu.floats(10, 1.0);
            if comm.rank == 0 {
                ok(comm.sum_on(buffer.slice(0, 0), buffer.slice(0, 0), LEGACY));
            }
            assert!(matches!(comm.sum_on(buffer, buffer, LEGACY), gxclSuccess | gxclInvalidUsage));
            assert_fails(comm, gxclInvalidUsage, &["collective call 0 differs", "count 0", "count 10"]);
        })
    });
}

/// The lengths take lines and one tile, and one tile and many.
#[test]
fn a_message_of_another_length_is_named_and_not_taken() {
    for (sent, expected) in [(8, 4096), (4096, 8), (1 << 20, 8 << 20), (8 << 20, 1 << 20)] {
        on_kernels(|| {
            gpu_processes(2, |comm, gpu| {
                let words =
                    [&*format!("rank 0 called Send({sent} bytes"), &format!("rank 1 called Recv({expected} bytes")];
                if comm.rank == 0 {
                    ok(comm.send_on(gpu.device(sent), 1, LEGACY));
                    return fails(comm.status_after(gxclSuccess), gxclInvalidUsage, &words);
                }
                let buffer = gpu.device(expected);
                ok(comm.recv_on(buffer, 0, LEGACY));
                assert_fails(comm, gxclInvalidUsage, &words);
                buffer.assert_poisoned();
            })
        });
    }
}

/// Each case says whether a rank receives and sends in one group and in one buffer, which blocks its send.
#[test]
fn ranks_that_each_receive_first_are_a_deadlock() {
    for uses_group in [[false, false], [true, false], [true, true]] {
        on_kernels(|| {
            gpu_processes(2, |comm, gpu| {
                let buffer = gpu.floats(10, 1.0);
                let calls = || {
                    ok(comm.recv_on(buffer, comm.next(), LEGACY));
                    ok(comm.send_on(buffer, comm.next(), LEGACY));
                };
                if uses_group[comm.rank] {
                    ok(group(calls))
                } else {
                    calls()
                }
                assert_fails(comm, gxclInvalidUsage, &["in a cycle", "Recv(40 bytes"]);
            })
        });
    }
}

#[test]
fn a_collective_and_a_receive_that_wait_for_each_other_are_a_deadlock() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let buffer = gpu.floats(10, 1.0);
            ok(if comm.rank == 0 { comm.sum_on(buffer, buffer, LEGACY) } else { comm.recv_on(buffer, 0, LEGACY) });
            assert_fails(comm, gxclInvalidUsage, &["in a cycle", "AllReduce(count 10", "Recv(40 bytes"]);
        })
    });
}

/// Rank 0 waits for rank 1, which waits for rank 2, for longer than any search for a deadlock takes.
#[test]
fn a_late_rank_is_no_deadlock_and_shows_in_the_status() {
    on_kernels(|| {
        let is_launched = Counter::new();
        let has_seen_status = Counter::new();
        gpu_processes(3, |comm, gpu| {
            comm.assert_sums_on(gpu, 10);
            let buffer = gpu.floats(10, comm.own_value());
            if comm.rank == 2 {
                is_launched.wait_for(2);
                sleep_ms(700);
                let status = loop {
                    let status = gxcl::host::status_of(std::process::id()).unwrap().unwrap();
                    if status.contains("for rank 1") && status.contains("for rank 2") {
                        break status;
                    }
                };
                assert!(status.contains("Recv(40 bytes") && status.contains("AllReduce(count 10"), "{status}");
                has_seen_status.add(1);
            }
            ok(group(|| {
                if comm.rank < 2 {
                    ok(comm.recv_on(buffer, comm.rank + 1, LEGACY));
                }
                if comm.rank > 0 {
                    ok(comm.send_on(buffer, comm.rank - 1, LEGACY));
                }
            }));
            is_launched.add(1);
            sync(LEGACY);
            buffer.assert_all(3.0);
            ok(comm.status());
            has_seen_status.wait_for(1);
        })
    });
}

/// The named receive comes after two from any source, and so must get the second message of its sender if those have
/// taken the first.
#[test]
fn receives_from_any_source_keep_their_place_in_the_order() {
    const LEN: usize = 300_000;
    on_kernels(|| {
        gpu_processes(3, |comm, gpu| {
            if comm.rank > 0 {
                for number in 0..2 {
                    ok(comm.send_on(with_message(gpu.device(LEN), 2 * comm.rank + number), 0, LEGACY));
                }
                return sync(LEGACY);
            }
            let buffers = [0; 4].map(|_| gpu.device(LEN));
            let mut sources = [GXCL_ANY_SOURCE; 4];
            let receive = |index: usize, source: &mut i32| unsafe {
                ok(gxclRecvTagged(buffers[index].start, LEN, U8, *source, 0, source, comm.raw, LEGACY));
            };
            receive(0, &mut sources[0]);
            sync(LEGACY);
            sources[2] = 3 - sources[0];
            ok(group(|| (1..4).for_each(|index| receive(index, &mut sources[index]))));
            sync(LEGACY);

            let mut taken = [0; 3];
            for (buffer, source) in buffers.into_iter().zip(sources.map(|source| source as usize)) {
                assert!(buffer.read() == message(2 * source + taken[source], LEN), "sources {sources:?}");
                taken[source] += 1;
            }
        })
    });
}

#[test]
fn a_receive_from_any_source_fails_when_no_rank_is_left() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 0 {
                ok(unsafe {
                    gxclRecvTagged(gpu.device(8).start, 8, U8, GXCL_ANY_SOURCE, 0, null_mut(), comm.raw, LEGACY)
                });
                assert_fails(comm, gxclRemoteError, &["no rank is left", "rank 1"]);
            }
        })
    });
}

/// Rank 0's group is too large for the kernel's arguments, and rank 1 makes the same calls in smaller groups.
#[test]
fn a_group_of_any_size_meets_calls_that_are_grouped_otherwise() {
    const CALLS: usize = 120;
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let sums = gpu.floats(CALLS * 10, comm.own_value());
            let outgoing = with_message(gpu.device(CALLS * 3000), comm.rank);
            let incoming = gpu.device(CALLS * 3000);
            let make_calls = |index: usize| {
                ok(comm.sum_on(sums.slice(40 * index, 40), sums.slice(40 * index, 40), LEGACY));
                ok(comm.send_on(outgoing.slice(3000 * index, 3000), comm.next(), LEGACY));
                ok(comm.recv_on(incoming.slice(3000 * index, 3000), comm.next(), LEGACY));
            };
            let group_size = if comm.rank == 0 { CALLS } else { 20 };
            for first in (0..CALLS).step_by(group_size) {
                ok(group(|| (first..first + group_size).for_each(make_calls)));
            }
            sync(LEGACY);
            sums.assert_all(3.0);
            assert!(incoming.read() == message(comm.next(), incoming.len));
        })
    });
}

/// Rank 1 goes on sending to a communicator that rank 0 has destroyed, while rank 0 receives on a new one.
#[test]
fn scratch_memory_that_a_peer_may_still_write_is_not_used_again() {
    on_kernels(|| {
        let has_sent = Counter::new();
        gpu_processes(2, |parent, gpu| {
            let old = parent.duplicate();
            if parent.rank == 0 {
                old.destroy();
            }
            let new = parent.duplicate();
            if parent.rank == 1 {
                for (comm, seed) in [(new, 1), (old, 2)] {
                    for _ in 0..16 {
                        ok(comm.send_on(with_message(gpu.device(9000), seed), 0, LEGACY));
                    }
                }
                sync(LEGACY);
                return has_sent.add(1);
            }
            has_sent.wait_for(1);
            let buffer = gpu.device(9000);
            for _ in 0..16 {
                ok(new.recv_on(buffer, 1, LEGACY));
                sync(LEGACY);
                assert!(buffer.read() == message(1, 9000));
            }
        })
    });
}

#[test]
fn a_destroy_does_not_wait_for_the_kernel_of_another_communicator() {
    on_kernels(|| {
        let has_destroyed = Counter::new();
        gpu_processes(2, |comm, gpu| {
            let other = comm.duplicate();
            let stream = gpu.stream();
            let buffer = gpu.floats(10, comm.rank as f32);
            if comm.rank == 0 {
                ok(comm.recv_on(buffer, 1, stream));
            }
            other.destroy();
            has_destroyed.arrive_and_wait_for(2);
            if comm.rank == 1 {
                ok(comm.send_on(buffer, 0, stream));
            }
            sync(stream);
            buffer.assert_all(1.0);
        })
    });
}

#[test]
fn the_counters_show_the_calls_of_kernels_and_the_rank_that_was_late() {
    on_kernels(|| {
        gpu_processes(2, |comm, gpu| {
            let buffer = gpu.floats(10, 1.0);
            sleep_ms(500 * comm.rank as u64);
            ok(comm.sum_on(buffer, buffer, LEGACY));
            ok(if comm.rank == 0 { comm.send_on(buffer, 1, LEGACY) } else { comm.recv_on(buffer, 0, LEGACY) });
            sync(LEGACY);
            let handle = gxcl::raw::CommHandle(comm.raw as usize);
            // The proxy thread counts a collective when it next looks.
            while handle.counters().unwrap().calls < 2 {
                sleep_ms(1);
            }
            let totals = handle.counters().unwrap();
            let peer = handle.peer_counters(comm.next()).unwrap();
            assert_eq!((totals.calls, totals.bytes, peer.calls), (2, 80, 1));
            assert!(comm.rank == 1 || peer.arrival_wait > Duration::from_millis(100), "{peer:?}");
        })
    });
}

#[test]
fn the_timeline_has_a_call_from_when_its_stream_reaches_it() {
    let folder = TempFolder::not_yet_made();
    log_of(&[("GXCL_TIMELINE", folder.as_str())], || {
        gpu_processes(2, |comm, gpu| {
            let buffer = gpu.floats(10, 1.0);
            let gate = gpu.gate();
            gate.hold(LEGACY);
            ok(comm.sum_on(buffer, buffer, LEGACY));
            gate.open_after_ms(300);
            sync(LEGACY);
            buffer.assert_all(2.0);
        })
    });
    let read = |entry: std::io::Result<std::fs::DirEntry>| gxcl::timeline::RankTimeline::read(&entry.unwrap().path());
    let timelines: Vec<_> = folder.path().read_dir().unwrap().map(read).map(Result::unwrap).collect();
    assert_eq!(timelines.len(), 2);
    for timeline in timelines {
        let [call] = &timeline.events[..] else { panic!("{timeline:?}") };
        assert!(call.name.starts_with("AllReduce") && call.start > timeline.header.init_end + 300_000_000);
    }
}
