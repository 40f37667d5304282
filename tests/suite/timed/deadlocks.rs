//! The search for cycles among single operations: it must pass every wait that will end, and find the cycles that hide
//! among many operations, ranks or communicators.

use super::cycles::fails_in_a_cycle;
use crate::support::request::{Request, wait_all};
use crate::support::*;

/// This is long enough for the search to have run many times, and for a warning to have been given.
const LATE_MS: u64 = 2000;
/// A message of this size waits for its receive.
const LARGE: usize = 200_000;
const MANY: usize = 100_000;

/// Asserts that a program passes on each transport, and that stderr never mentions a cycle.
fn completes_in_silence(ranks: usize, program: impl Fn(Comm)) {
    for transport in ["shm", "tcp"] {
        let log = log_of(&[("GXCL_TRANSPORTS", transport)], || processes(ranks, &program));
        assert!(!log.contains("cycle"), "on {transport}:\n{log}");
    }
}

/// Asserts that `call` fails with a cycle on every rank within 10 s. No rank exits before all have failed.
fn all_find_the_cycle(ranks: usize, call: impl Fn(Comm) -> gxclResult_t) {
    on_each_transport(|_| {
        let failed = Counter::new();
        processes(ranks, |comm| {
            ok(comm.barrier());
            let start = now();
            fails(call(comm), gxclInvalidUsage, &["cycle"]);
            assert!(now() - start < Duration::from_secs(10));
            failed.arrive_and_wait_for(ranks as u64);
        });
    });
}

/// A peer, and the communicator in which it has that rank.
#[derive(Clone, Copy)]
struct Peer {
    comm: Comm,
    rank: usize,
}

/// Receives a message and sends it on. In a group, the send then has to wait for the receive.
fn forward(comm: Comm, from: usize, to: usize, bytes: &mut [u8], tag: u64) {
    ok(comm.recv(bytes, from, tag));
    ok(comm.send(bytes, to, tag));
}

/// Makes a ring of two-rank communicators. Returns the previous rank and the next. The number of ranks must be even.
fn pairs_around_a_ring(comm: Comm) -> [Peer; 2] {
    let pair_with = |peer: usize, lower_end: usize| {
        let pair = comm.split(lower_end as i32, comm.rank as i32).unwrap();
        Peer { comm: pair, rank: usize::from(peer > comm.rank) }
    };
    if comm.rank.is_multiple_of(2) {
        let next = pair_with(comm.next(), comm.rank);
        [pair_with(comm.previous(), comm.previous()), next]
    } else {
        let previous = pair_with(comm.previous(), comm.previous());
        [previous, pair_with(comm.next(), comm.rank)]
    }
}

#[test]
#[ignore = "timed tier"]
fn ranks_that_wait_for_each_other_in_different_operations_are_in_no_cycle() {
    for len in [1, LARGE] {
        completes_in_silence(3, |comm| {
            let mut forwarded = vec![0; len];
            let mut returned = vec![0; len];
            match comm.rank {
                0 => {
                    let outward = Request::start(|| forward(comm, 2, 1, &mut forwarded, 0));
                    let back = Request::of(|| comm.recv(&mut returned, 1, 0));
                    wait_all([back, outward]);
                    assert_all(&returned, 7);
                }
                1 => ok(Request::start(|| forward(comm, 0, 0, &mut forwarded, 0)).wait()),
                _ => {
                    sleep_ms(LATE_MS);
                    ok(comm.send(&vec![7; len], 0, 0));
                }
            }
        });
    }
}

#[test]
#[ignore = "timed tier"]
fn requests_of_ranks_that_are_computing_are_in_no_cycle() {
    completes_in_silence(2, |comm| {
        let mut received = vec![0; LARGE];
        let receive = Request::of(|| comm.recv(&mut received, comm.next(), 0));
        sleep_ms(LATE_MS);
        ok(comm.send(&vec![1; LARGE], comm.next(), 0));
        ok(receive.wait());
    });
}

#[test]
#[ignore = "timed tier"]
fn a_receive_from_any_source_at_the_head_of_a_chain_is_in_no_cycle() {
    completes_in_silence(3, |comm| {
        let mut byte = [0];
        let mut source = 0;
        match comm.rank {
            0 => ok(group(|| {
                ok(comm.recv_any(&mut byte, 0, &mut source));
                ok(comm.send(&byte, 1, 1));
            })),
            1 => ok(comm.recv(&mut byte, 0, 1)),
            _ => {
                sleep_ms(LATE_MS);
                ok(comm.send(&byte, 0, 0));
            }
        }
        ok(comm.barrier());
    });
}

/// Rank 0 runs out of credit. Rank 1's blocked receives will return it, although rank 1 waits for rank 0's next call.
#[test]
#[ignore = "timed tier"]
fn small_sends_whose_credit_a_late_rank_will_free_are_in_no_cycle() {
    const MESSAGES: usize = 32;
    completes_in_silence(3, |comm| {
        let mut chained = [0];
        let mut last = [0];
        let mut extra = [0];
        match comm.rank {
            0 => {
                for _ in 0..MESSAGES {
                    ok(comm.send(&[1], 1, 0));
                }
                ok(comm.send(&[2], 1, 1));
                ok(comm.send(&[3], 1, 2));
            }
            1 => {
                ok(group(|| {
                    ok(comm.recv(&mut chained, 2, 0));
                    for _ in 0..MESSAGES {
                        ok(comm.recv(&mut chained, 0, 0));
                    }
                    ok(comm.recv(&mut last, 0, 2));
                }));
                ok(comm.recv(&mut extra, 0, 1));
            }
            _ => {
                sleep_ms(LATE_MS);
                ok(comm.send(&[0], 1, 0));
            }
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn a_large_broadcast_that_waits_for_a_late_rank_is_in_no_cycle() {
    completes_in_silence(4, |comm| {
        let mut bytes = vec![1; 32 << 20];
        let mut byte = [0];
        let receive = (comm.rank != 0).then(|| Request::of(|| comm.recv(&mut byte, 0, 0)));
        if comm.rank == 2 {
            sleep_ms(LATE_MS);
        }
        ok(comm.broadcast(&mut bytes, 0));
        match receive {
            Some(receive) => ok(receive.wait()),
            None => {
                for peer in 1..4 {
                    ok(comm.send(&[1], peer, 0));
                }
            }
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn a_late_thread_of_the_same_process_makes_no_cycle() {
    let log = log_of(&[], || {
        threads(2, |comm| {
            let second = comm.duplicate();
            if comm.rank == 1 {
                sleep_ms(LATE_MS);
            }
            ok(comm.barrier());
            ok(second.barrier());
        });
    });
    assert!(!log.contains("cycle"), "{log}");
}

/// Ranks 0 and 1 pass a byte back and forth, with each message a link of one chain. Rank 0 first takes it from
/// `source`.
fn ping_pong_chain(comm: Comm, source: usize, bytes: &mut [u8]) -> gxclResult_t {
    let peer = 1 - comm.rank;
    let last = bytes.len() - 1;
    group(|| {
        for (index, byte) in bytes.chunks_mut(1).enumerate() {
            let tag = index as u64;
            if comm.rank == 1 {
                ok(comm.recv(byte, peer, tag));
                ok(comm.send(byte, peer, if index == last { 0 } else { tag + 1 }));
            } else {
                forward(comm, if index == 0 { source } else { peer }, peer, byte, tag);
            }
        }
    })
}

#[test]
#[ignore = "timed tier"]
fn a_long_chain_behind_a_late_rank_is_no_cycle() {
    completes_in_silence(3, |comm| {
        let mut bytes = vec![0; MANY / 4];
        if comm.rank == 2 {
            sleep_ms(2 * LATE_MS);
            return ok(comm.send(&[7], 0, 0));
        }
        ok(ping_pong_chain(comm, 2, &mut bytes));
        assert_all(&bytes, 7);
        if comm.rank == 0 {
            ok(comm.recv(&mut [0], 1, 0));
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn a_cycle_of_very_many_operations() {
    all_find_the_cycle(2, |comm| ping_pong_chain(comm, 1, &mut vec![0; MANY / 4]));
}

#[test]
#[ignore = "timed tier"]
fn a_cycle_of_blocking_calls_among_very_many_unrelated_requests() {
    all_find_the_cycle(2, |comm| {
        for (index, byte) in vec![0; MANY].leak().chunks_mut(1).enumerate() {
            Request::of(|| comm.recv(byte, comm.next(), 1 + index as u64));
        }
        comm.recv(&mut [0], comm.next(), 0)
    });
}

#[test]
#[ignore = "timed tier"]
fn cycles_of_blocking_calls_beside_an_unrelated_request() {
    let programs: [fn(Comm) -> gxclResult_t; 4] = [
        |comm| comm.send(&[0; LARGE], comm.next(), 0),
        |comm| repeat_until_failure(|| comm.send(&[0], comm.next(), 0)),
        |comm| if comm.rank == 1 { comm.recv(&mut [0], 0, 0) } else { comm.barrier() },
        |comm| if comm.rank == 2 { comm.recv(&mut [0], 0, 0) } else { broadcast_until_failure(comm) },
    ];
    for program in programs {
        all_find_the_cycle(3, |comm| {
            Request::of(|| comm.recv(vec![0].leak(), comm.previous(), 99));
            program(comm)
        });
    }
}

fn broadcast_until_failure(comm: Comm) -> gxclResult_t {
    let mut bytes = vec![0; 8 << 20];
    repeat_until_failure(|| comm.broadcast(&mut bytes, 0))
}

#[test]
#[ignore = "timed tier"]
fn the_error_names_the_calls_that_are_held_up() {
    let words = ["rank 0 is in Recv(1 bytes from rank 1, tag 0) and waits for rank 1, which holds up the later Send("];
    fails_in_a_cycle(2, &words, |comm| {
        let mut byte = [0];
        group(|| forward(comm, comm.next(), comm.next(), &mut byte, 0))
    });
}

#[test]
#[ignore = "timed tier"]
fn a_long_ring_of_ranks_that_forward() {
    all_find_the_cycle(20, |comm| {
        let mut byte = [0];
        group(|| forward(comm, comm.previous(), comm.next(), &mut byte, 0))
    });
}

#[test]
#[ignore = "timed tier"]
fn a_ring_of_two_rank_communicators_that_forward() {
    all_find_the_cycle(6, |comm| {
        let [previous, next] = pairs_around_a_ring(comm);
        let mut byte = [0];
        group(|| {
            ok(previous.comm.recv(&mut byte, previous.rank, 0));
            ok(next.comm.send(&byte, next.rank, 0));
        })
    });
}

/// Each rank waits before it sends, in a blocking call or for a request. A second thread of rank 0 ends the cycle.
#[test]
#[ignore = "timed tier"]
fn a_ring_of_two_rank_communicators_that_a_thread_can_end_is_named_once_by_each_rank() {
    const RANKS: usize = 4;
    for transport in ["shm", "tcp"] {
        let log = log_of(&[("GXCL_TRANSPORTS", transport)], || {
            processes(RANKS, |comm| {
                let [previous, next] = pairs_around_a_ring(comm);
                let helper = std::thread::spawn(move || {
                    if comm.rank == 0 {
                        sleep_ms(5000);
                        ok(next.comm.send(&[0], next.rank, 0));
                    }
                });
                let mut byte = [0];
                if comm.rank == 2 {
                    ok(Request::of(|| previous.comm.recv(&mut byte, previous.rank, 0)).wait());
                } else {
                    ok(previous.comm.recv(&mut byte, previous.rank, 0));
                }
                if comm.rank != 0 {
                    ok(next.comm.send(&byte, next.rank, 0));
                }
                helper.join().unwrap();
            });
        });
        let warnings = log.lines().filter(|line| line.contains("4 ranks wait for each other in a cycle"));
        assert_eq!(warnings.count(), RANKS, "on {transport}:\n{log}");
    }
}
