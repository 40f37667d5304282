//! Without a GPU there are no times, so these tests count what the time of a call would depend on.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// `tests/driver/src/counts.rs` says what each one counts.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Counts {
    trips: u64,
    fences: u64,
    host_words: u64,
    peer_bytes: u64,
}

/// Makes a rank on each of `ranks` GPUs, and has `check` look at the counts of one group of their calls. `call` gets two
/// buffers of `len` bytes.
fn count(transport: &str, ranks: usize, len: usize, call: fn(Comm, Buffer, Buffer), check: impl Fn(Counts)) {
    log_of(&[("TEST_CUDA_MODES", "counts"), ("TEST_CUDA_DEVICES", "8"), ("GXCL_TRANSPORTS", transport)], || {
        let take_counts: extern "C" fn() -> Counts = function_of_test_driver(c"testCudaTakeCounts");
        let ranks = init_all(&Vec::from_iter(0..ranks as i32));
        let allocate = |rank: &LocalRank| {
            rank.gpu.make_current();
            (rank.gpu.floats(len / 4, 1.0), rank.gpu.device(len))
        };
        let buffers: Vec<_> = ranks.iter().map(allocate).collect();
        take_counts();
        ok(group(|| ranks.iter().zip(&buffers).for_each(|(rank, &(send, recv))| call(rank.comm, send, recv))));
        for rank in &ranks {
            rank.gpu.make_current();
            sync(LEGACY);
            ok(rank.comm.status());
        }
        check(take_counts());
    });
}

fn all_reduce(comm: Comm, send: Buffer, recv: Buffer) {
    ok(comm.sum_on(send, recv, LEGACY));
}

fn send_to_rank_1(comm: Comm, send: Buffer, recv: Buffer) {
    ok(if comm.rank == 0 { comm.send_on(send, 1, LEGACY) } else { comm.recv_on(recv, 0, LEGACY) });
}

#[test]
fn a_small_call_takes_one_trip_no_fence_and_no_word_from_the_host() {
    for transport in ["cuda-peer", "cuda-host"] {
        for (ranks, call) in [(2, all_reduce as fn(_, _, _)), (8, all_reduce), (2, send_to_rank_1)] {
            count(transport, ranks, 64, call, |counts| {
                assert!(matches!(counts, Counts { trips: 1, fences: 0, host_words: 0, .. }), "{counts:?}");
            });
        }
    }
}

#[test]
fn a_staged_call_takes_words_from_the_host() {
    count("shm", 2, 64, all_reduce, |counts| assert!(counts.host_words > 0 && counts.peer_bytes == 0, "{counts:?}"));
}

/// Headers add a few bytes for each tile.
#[test]
fn a_large_call_sends_no_more_than_a_ring_would() {
    const LEN: usize = 2 << 20;
    for ranks in [2, 4] {
        count("cuda-peer", ranks, LEN, all_reduce, |counts| {
            let of_ring = (2 * (ranks - 1) * LEN) as u64;
            assert!(
                counts.host_words == 0 && (of_ring..of_ring * 101 / 100).contains(&counts.peer_bytes),
                "{counts:?}"
            );
        });
    }
}
