//! Requests advance without further calls, many at a time, and in the order of their issue.

use crate::support::request::{Request, wait_all};
use crate::support::*;

/// Rank 0 starts a request before rank 1 makes its call, and makes no call of its own until rank 1 is through.
#[test]
fn an_all_reduce_returns_before_the_peer_arrives_and_advances_without_calls() {
    on_each_transport(|_| {
        let started = Counter::new();
        let peer_finished = Counter::new();
        processes(2, |comm| {
            for (round, count) in (1..).zip([1, SMALL_COUNT, 20_000, LARGE_COUNT]) {
                let mut values = comm.own_values(count);
                if comm.rank == 0 {
                    let request = Request::of(|| comm.sum(&mut values));
                    assert!(!request.is_done());
                    started.add(1);
                    peer_finished.wait_for(round);
                    ok(request.wait());
                } else {
                    started.wait_for(round);
                    ok(comm.sum(&mut values));
                    peer_finished.add(1);
                }
                assert_all(&values, 3.0);
            }
        });
    });
}

#[test]
fn a_large_send_and_a_large_receive_advance_without_calls() {
    on_each_transport(|_| {
        let peer_finished = Counter::new();
        processes(2, |comm| {
            for (round, sender) in (1..).zip([0, 1]) {
                let mut bytes = message(comm.rank, 12 * MIB);
                if comm.rank == 0 {
                    let request = Request::of(|| comm.transfer(&mut bytes, sender, 1 - sender));
                    peer_finished.wait_for(round);
                    ok(request.wait());
                } else {
                    ok(comm.transfer(&mut bytes, sender, 1 - sender));
                    peer_finished.add(1);
                }
                assert!(bytes == message(sender, 12 * MIB));
            }
        });
    });
}

/// A thread that waits drives all requests. When it stops waiting, the background thread must take over again.
#[test]
fn a_request_goes_on_advancing_after_any_other_call_has_returned() {
    let other_calls: [fn(Comm, Request); 6] = [
        |comm, _| comm.assert_sums(1),
        |comm, _| comm.assert_sums(100_000),
        |comm, _| ok(Request::of(|| comm.barrier()).wait()),
        |comm, outstanding| {
            ok(comm.barrier());
            assert_eq!(outstanding.wait_at_most_ms(30), gxclInProgress);
        },
        |comm, outstanding| {
            ok(comm.barrier());
            assert!(!outstanding.is_done());
        },
        // After this long without traffic, the background thread is certainly asleep.
        |_, _| sleep_ms(300),
    ];
    on_each_transport(|_| {
        let idle = Counter::new();
        let received = Counter::new();
        processes(2, |comm| {
            for (round, other_call) in (1..).zip(other_calls) {
                let mut bytes = message(comm.rank, 2 * MIB);
                let mut byte = [0];
                if comm.rank == 0 {
                    let send = Request::of(|| comm.send(&bytes, 1, 0));
                    other_call(comm, send);
                    idle.add(1);
                    received.wait_for(round);
                    ok(send.wait());
                    ok(comm.send(&byte, 1, 1));
                } else {
                    let acknowledgement = Request::of(|| comm.recv(&mut byte, 0, 1));
                    other_call(comm, acknowledgement);
                    idle.wait_for(round);
                    ok(comm.recv(&mut bytes, 0, 0));
                    received.add(1);
                    ok(acknowledgement.wait());
                }
                assert!(bytes == message(0, 2 * MIB));
            }
        });
    });
}

#[test]
fn thousands_can_be_outstanding_and_be_waited_for_in_any_order() {
    const ROUNDS: usize = 2000;
    on_each_transport(|_| {
        let started = Counter::new();
        processes(3, |comm| {
            let len_of = |round: usize| if round % 100 == 99 { 100_000 } else { 1 + round % 50 };
            let mut sums: Vec<_> = (0..ROUNDS).map(|round| vec![(round + comm.rank) as f32; len_of(round)]).collect();
            let sent: Vec<_> = (0..ROUNDS).map(|round| message(3 * round + comm.rank, len_of(round))).collect();
            let mut received: Vec<_> = (0..ROUNDS).map(|round| vec![0; len_of(round)]).collect();
            // Each rank starts only after the one before it has started all its requests.
            started.wait_for(comm.rank as u64);
            let mut requests = Vec::new();
            for round in 0..ROUNDS {
                requests.push(Request::of(|| comm.sum(&mut sums[round])));
                requests.push(Request::of(|| comm.send(&sent[round], comm.next(), 0)));
                requests.push(Request::of(|| comm.recv(&mut received[round], comm.previous(), 0)));
            }
            started.add(1);
            match comm.rank {
                0 => requests.reverse(),
                1 => requests.rotate_left(ROUNDS),
                _ => {}
            }
            wait_all(requests);
            for round in 0..ROUNDS {
                assert_all(&sums[round], (3 * round + 3) as f32);
                assert!(received[round] == message(3 * round + comm.previous(), len_of(round)), "{round}");
            }
        });
    });
}

/// Each rank makes a different choice of which calls block. One that overtook an earlier request would be a mismatch,
/// or would be summed with the wrong call of a peer.
#[test]
fn collectives_run_in_the_order_of_their_issue_with_blocking_ones_among_them() {
    const COUNTS: [usize; 7] = [1, 1, 300_000, 0, SMALL_COUNT, 20_000, SMALL_COUNT];
    const CALLS: usize = 210;
    on_each_transport(|_| {
        processes(3, |comm| {
            let blocking_period = [4, 11, 1][comm.rank];
            let mut buffers: Vec<_> = (0..CALLS).map(|call| vec![call as f32; COUNTS[call % COUNTS.len()]]).collect();
            let mut requests = Vec::new();
            for (call, values) in buffers.iter_mut().enumerate() {
                if comm.rank == 2 && call % 30 == 0 {
                    sleep_ms(5);
                }
                if (call + 1) % blocking_period == 0 {
                    ok(comm.sum(values));
                    assert_all(values, 3.0 * call as f32);
                } else {
                    requests.push(Request::of(|| comm.sum(values)));
                }
            }
            wait_all(requests);
            for (call, values) in buffers.iter().enumerate() {
                assert_all(values, 3.0 * call as f32);
            }
        });
    });
}

#[test]
fn a_blocking_send_or_receive_does_not_overtake_a_request_with_the_same_tag() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for first_len in [8, MIB] {
                let mut first = message(comm.rank, first_len);
                let mut second = message(2 + comm.rank, 8);
                for late_rank in [0, 1] {
                    if comm.rank == 1 {
                        first.fill(0);
                        second.fill(0);
                    }
                    if comm.rank == late_rank {
                        sleep_ms(20);
                    }
                    let request = Request::of(|| comm.transfer(&mut first, 0, 1));
                    ok(comm.transfer(&mut second, 0, 1));
                    ok(request.wait());
                    assert!(first == message(0, first_len));
                    assert_eq!(second, message(2, 8));
                }
            }
        });
    });
}

#[test]
fn one_thread_drives_many_ranks_with_a_request_each() {
    on_each_transport(|_| {
        let comms = Comm::all(4);
        for count in [SMALL_COUNT, LARGE_COUNT] {
            let mut buffers: Vec<_> = comms.iter().map(|comm| comm.own_values(count)).collect();
            let mut requests = Vec::new();
            for (comm, values) in comms[1..].iter().zip(&mut buffers[1..]) {
                requests.push(Request::of(|| comm.sum(values)));
            }
            // The other ranks must advance while this thread blocks in a call of rank 0.
            ok(comms[0].sum(&mut buffers[0]));
            wait_all(requests);
            assert_all(&buffers.concat(), 10.0);

            // They must also advance while it waits for the request of rank 0.
            let requests: Vec<_> = comms.iter().map(|comm| Request::of(|| comm.sum(&mut buffers[comm.rank]))).collect();
            wait_all(requests);
            assert_all(&buffers.concat(), 40.0);
        }
    });
}

#[test]
fn a_wait_with_a_time_limit_leaves_the_request_valid() {
    on_each_transport(|_| {
        let has_waited = Counter::new();
        processes(2, |comm| {
            let mut values = comm.own_values(SMALL_COUNT);
            if comm.rank == 1 {
                has_waited.wait_for(1);
                sleep_ms(50);
            }
            let request = Request::of(|| comm.sum(&mut values));
            if comm.rank == 0 {
                for limit in [0, 1, 150] {
                    let start = now();
                    assert_eq!(request.wait_at_most_ms(limit), gxclInProgress);
                    assert!(now() - start >= Duration::from_millis(limit as u64));
                    assert!(!request.is_done());
                    ok(comm.status());
                }
                has_waited.add(1);
                ok(request.wait_at_most_ms(i64::MAX));
            } else {
                request.poll_until_done();
                ok(request.wait_at_most_ms(0));
            }
            assert_all(&values, 3.0);
            fails(request.wait_at_most_ms(0), gxclInvalidArgument, &["request"]);
            comm.assert_sums(SMALL_COUNT);
        });
    });
}

/// Rank 0 forwards a message from one communicator to the other, and makes no call meanwhile. The delays vary, so that
/// the message arrives at every moment of the hand-over from the caller to the background threads.
#[test]
fn a_chain_through_two_communicators_advances_without_calls() {
    on_each_transport(|_| {
        let returned = Counter::new();
        processes(2, |comm| {
            let second = comm.duplicate();
            for round in 0..200 {
                let len = if round % 2 == 0 { 8 } else { 100_000 };
                let mut bytes = vec![0; len];
                if comm.rank == 0 {
                    let request = Request::start(|| {
                        ok(comm.recv(&mut bytes, 1, 0));
                        ok(second.send(&bytes, 1, 0));
                    });
                    ok(comm.barrier());
                    returned.wait_for(round + 1);
                    ok(request.wait());
                } else {
                    ok(comm.barrier());
                    std::thread::sleep(Duration::from_micros(12 * round));
                    ok(comm.send(&vec![round as u8; len], 0, 0));
                    ok(second.recv(&mut bytes, 0, 0));
                    returned.add(1);
                }
                assert_all(&bytes, round as u8);
            }
        });
    });
}

/// PyTorch relies on this: it queues collectives on one tensor without waiting between them.
#[test]
fn a_collective_takes_the_output_of_an_outstanding_one_on_its_communicator() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for count in [1, 1000, LARGE_COUNT] {
                let mut values = comm.own_values(count);
                if comm.rank == 1 {
                    sleep_ms(10);
                }
                let requests = [(); 4].map(|()| Request::of(|| comm.sum(&mut values)));
                ok(comm.sum(&mut values));
                wait_all(requests);
                assert_all(&values, 48.0);
            }
        });
    });
}
