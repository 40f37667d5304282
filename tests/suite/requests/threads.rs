//! Any thread may test or wait for a request, while one thread at a time issues calls.

use crate::status::wait_until_own_status_shows;
use crate::support::request::{Request, wait_all};
use crate::support::*;

/// The issuing thread's barrier can end only after the other thread's wait has returned.
#[test]
fn another_thread_tests_and_waits_while_the_issuing_thread_is_in_a_blocking_call() {
    on_each_transport(|_| {
        let tested = Counter::new();
        let waited = Counter::new();
        processes(2, |comm| {
            for (round, len) in (1..).zip([8, 4 * MIB]) {
                let mut bytes = message(comm.rank, len);
                if comm.rank == 1 {
                    tested.wait_for(round);
                    ok(comm.send(&bytes, 0, 0));
                    waited.wait_for(round);
                    ok(comm.barrier());
                    continue;
                }
                let request = Request::of(|| comm.recv(&mut bytes, 1, 0));
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        sleep_ms(50);
                        assert!(!request.is_done());
                        assert_eq!(request.wait_at_most_ms(10), gxclInProgress);
                        tested.add(1);
                        ok(request.wait());
                        assert!(bytes == message(1, len));
                        waited.add(1);
                    });
                    ok(comm.barrier());
                });
            }
        });
    });
}

#[test]
fn a_thread_that_waits_does_not_keep_another_from_issuing_calls() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut byte = [0];
            let request = Request::of(|| comm.recv(&mut byte, comm.next(), 1));
            let waiter = std::thread::spawn(move || ok(request.wait()));
            sleep_ms(20);
            for round in 0..300 {
                comm.assert_sums(if round % 10 == 0 { 100_000 } else { 1 });
                ok(Request::of(|| comm.barrier()).wait());
            }
            ok(comm.send(&[9], comm.next(), 1));
            waiter.join().unwrap();
            assert_eq!(byte, [9]);
        });
    });
}

/// This is long enough for the search for cycles to run several times.
const STALL_MS: u64 = 1200;

/// Both ranks wait for a receive from the other, which would be a cycle if no other thread could send.
#[test]
fn waiting_for_a_receive_is_no_cycle_while_another_thread_can_still_send() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut byte = [0];
            let request = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
            let sender = std::thread::spawn(move || {
                sleep_ms(STALL_MS);
                ok(comm.send(&[9], comm.next(), 0));
            });
            ok(request.wait());
            assert_eq!(byte, [9]);
            sender.join().unwrap();
            comm.assert_sums(1);
        });
    });
}

/// Rank 0 waits for a barrier, and rank 1 blocks in a receive from rank 0 before it joins the barrier.
#[test]
fn waiting_for_a_collective_is_no_cycle_while_another_thread_can_still_send() {
    on_each_transport(|_| {
        processes(2, |comm| {
            if comm.rank == 1 {
                ok(comm.recv(&mut [0], 0, 0));
                ok(comm.barrier());
                return;
            }
            let request = Request::of(|| comm.barrier());
            let sender = std::thread::spawn(move || {
                sleep_ms(STALL_MS);
                ok(comm.send(&[9], 1, 0));
            });
            ok(request.wait());
            sender.join().unwrap();
        });
    });
}

#[test]
fn receives_that_nobody_waits_for_are_no_cycle() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut byte = [0];
            let request = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
            sleep_ms(STALL_MS);
            ok(comm.send(&[9], comm.next(), 0));
            ok(request.wait());
            assert_eq!(byte, [9]);
        });
    });
}

/// The requests complete in the order in which their waiters started, and then in the opposite order. So whichever
/// waiter drives the progress must wake the others, and hand over when it leaves.
#[test]
fn many_threads_wait_at_once_and_each_returns_when_its_own_request_is_done() {
    const WAITERS: usize = 6;
    on_each_transport(|_| {
        let returned = Counter::new();
        processes(2, |comm| {
            let mut tags: Vec<u64> = (0..WAITERS as u64).collect();
            for _ in 0..2 {
                ok(comm.barrier());
                if comm.rank == 1 {
                    sleep_ms(60);
                    for &tag in &tags {
                        let before = returned.get();
                        ok(comm.send(&[tag as u8; 100_000], 0, tag));
                        returned.wait_for(before + 1);
                    }
                    tags.reverse();
                    continue;
                }
                let mut buffers = vec![vec![0xff; 100_000]; WAITERS];
                std::thread::scope(|scope| {
                    for (tag, bytes) in buffers.iter_mut().enumerate() {
                        let request = Request::of(|| comm.recv(bytes, 1, tag as u64));
                        scope.spawn(move || {
                            ok(request.wait());
                            assert_all(bytes, tag as u8);
                            returned.add(1);
                        });
                        sleep_ms(5);
                    }
                });
            }
        });
    });
}

#[test]
fn of_two_threads_that_wait_for_one_request_only_one_gets_its_result() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        for round in 0..200 {
            let request = Request::of(|| comms[0].barrier());
            let waiters = [(); 2].map(|()| std::thread::spawn(move || request.wait()));
            std::thread::sleep(Duration::from_micros(5 * round));
            ok(comms[1].barrier());
            let results = waiters.map(|waiter| waiter.join().unwrap());
            let is_refusal = |result| matches!(result, gxclInvalidArgument | gxclInvalidUsage);
            assert!(results.contains(&gxclSuccess) && results.into_iter().any(is_refusal), "{results:?}");
        }
    });
}

#[test]
fn a_request_outlives_the_thread_that_issued_it() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let mut values = comms[0].own_values(LARGE_COUNT);
        let request = std::thread::scope(|scope| {
            let issuer = scope.spawn(|| Request::of(|| comms[0].sum(&mut values)));
            issuer.join().unwrap()
        });
        comms[1].assert_sums(LARGE_COUNT);
        ok(request.wait());
        assert_all(&values, 3.0);
    });
}

/// One thread issues a stream of calls. Three others wait for its requests, each in a different way.
#[test]
fn a_stream_of_requests_can_be_handed_to_waiting_threads() {
    const CALLS: usize = 6000;
    let ways_to_wait: [fn(Request); 3] = [
        |request| ok(request.wait()),
        |request| {
            while !request.is_done() {
                std::thread::yield_now();
            }
            ok(request.wait());
        },
        |request| loop {
            let result = request.wait_at_most_ms(1);
            if result != gxclInProgress {
                return ok(result);
            }
        },
    ];
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut buffers: Vec<_> = (0..CALLS).map(|call| [call as f32; SMALL_COUNT]).collect();
            std::thread::scope(|scope| {
                let mut queues = Vec::new();
                for wait in ways_to_wait {
                    let (queue, requests) = std::sync::mpsc::sync_channel(4);
                    queues.push(queue);
                    scope.spawn(move || {
                        for request in requests {
                            wait(request);
                        }
                    });
                }
                for (call, values) in buffers.iter_mut().enumerate() {
                    if (call + comm.rank) % 7 == 0 {
                        ok(comm.sum(values));
                    } else {
                        queues[call % queues.len()].send(Request::of(|| comm.sum(values))).unwrap();
                    }
                }
            });
            for (call, values) in buffers.iter().enumerate() {
                assert_all(values, 2.0 * call as f32);
            }
        });
    });
}

#[test]
fn starting_a_request_while_another_thread_is_in_a_blocking_call_is_invalid_usage() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let comm = comms[0];
        let blocked = std::thread::spawn(move || ok(comm.recv(&mut [0], 1, 0)));
        wait_until_own_status_shows("rank 0: in Recv");
        let result = request::group_as_request(|| {
            let _ = comm.barrier();
        });
        fails(result, gxclInvalidUsage, &["another thread"]);
        ok(comms[1].send(&[1], 0, 0));
        blocked.join().unwrap();
        // The refused barrier has taken no sequence number.
        let mut buffers = [[1.0], [2.0]];
        let requests: Vec<_> = comms.iter().map(|comm| Request::of(|| comm.sum(&mut buffers[comm.rank]))).collect();
        wait_all(requests);
        assert_eq!(buffers, [[3.0], [3.0]]);
    });
}
