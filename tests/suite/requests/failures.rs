//! Failure, abort and revoke complete a request with the error, and the library then leaves its buffers alone.

use crate::support::request::{Request, group_as_request};
use crate::support::*;

/// Requests of every sort that rank 1 does not match, with their buffers.
struct Unmatched {
    requests: Vec<Request>,
    values: Vec<f32>,
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl Unmatched {
    const RECEIVES: usize = 500;

    fn start(comm: Comm) -> Self {
        let mut values = comm.own_values(LARGE_COUNT);
        let sent = vec![1; MIB];
        let mut received = vec![0; Self::RECEIVES];
        let mut requests = vec![
            Request::of(|| comm.sum(&mut values)),
            Request::of(|| comm.barrier()),
            Request::of(|| comm.send(&sent, 1, 0)),
        ];
        for (tag, byte) in received.chunks_mut(1).enumerate() {
            requests.push(Request::of(|| comm.recv(byte, 1, tag as u64)));
        }
        Self { requests, values, sent, received }
    }

    fn assert_done(&self) {
        assert!(self.requests.iter().all(|request| request.is_done()));
    }

    /// Asserts that every request fails in this way, and has received nothing.
    #[track_caller]
    fn assert_all_fail(self, expected: gxclResult_t, words: &[&str]) {
        for request in self.requests.into_iter().rev() {
            fails(request.wait(), expected, words);
        }
        assert_all(&self.values, 1.0);
        assert_all(&self.sent, 1);
        assert_all(&self.received, 0);
    }
}

/// Rank 1 runs `leave` once rank 0 has started its requests. Those must complete although nobody waits for them.
fn check_that_a_lost_peer_fails_all_requests(leave: impl Fn(Comm), expected: gxclResult_t, words: &[&str]) {
    on_each_transport(|_| {
        let started = Counter::new();
        let mut ranks = start_processes(2, |comm| {
            ok(comm.barrier());
            if comm.rank == 1 {
                started.wait_for(1);
                leave(comm);
                sleep_until_killed();
            }
            let unmatched = Unmatched::start(comm);
            started.add(1);
            for request in &unmatched.requests {
                request.poll_until_done();
            }
            unmatched.assert_all_fail(expected, words);
            // The error is sticky, for requests as for blocking calls.
            fails(comm.status(), expected, words);
            fails(comm.barrier(), expected, words);
            let result = group_as_request(|| {
                let _ = comm.barrier();
            });
            fails(result, expected, words);
            comm.destroy();
        });
        ranks.remove(0).join();
    });
}

#[test]
fn a_peer_that_is_killed_fails_all_requests() {
    check_that_a_lost_peer_fails_all_requests(|_| raise(libc::SIGKILL), gxclRemoteError, &["process of rank 1"]);
}

#[test]
fn a_peer_that_aborts_fails_all_requests() {
    check_that_a_lost_peer_fails_all_requests(Comm::abort, gxclRemoteError, &["rank 1 aborted"]);
}

#[test]
fn a_peer_that_revokes_fails_all_requests() {
    check_that_a_lost_peer_fails_all_requests(Comm::revoke, gxclRemoteError, &["rank 1 revoked"]);
}

#[test]
fn a_peer_that_destroys_fails_all_requests() {
    check_that_a_lost_peer_fails_all_requests(Comm::destroy, gxclRemoteError, &["rank 1 destroyed"]);
}

#[test]
fn a_peer_that_freezes_fails_all_requests() {
    isolated(|| {
        set_env("GXCL_LIVENESS_MS", 1000);
        check_that_a_lost_peer_fails_all_requests(|_| raise(libc::SIGSTOP), gxclTimeout, &["rank 1 has been silent"]);
    });
}

#[test]
fn abort_completes_all_requests_before_it_returns() {
    on_each_transport(|_| {
        let comm = Comm::all(2)[0];
        let unmatched = Unmatched::start(comm);
        comm.abort();
        unmatched.assert_done();
        unmatched.assert_all_fail(gxclInvalidUsage, &["aborted"]);
    });
}

#[test]
fn revoke_completes_all_requests_before_it_returns_and_a_shrink_can_follow() {
    on_each_transport(|_| {
        let comm = Comm::all(2)[0];
        let unmatched = Unmatched::start(comm);
        comm.revoke();
        unmatched.assert_done();
        ok(comm.status());
        let alone = comm.shrink(&[1]);
        ok(Request::of(|| alone.barrier()).wait());
        unmatched.assert_all_fail(gxclInvalidUsage, &["revoked"]);
    });
}

#[test]
fn abort_and_revoke_free_the_threads_that_wait() {
    on_each_transport(|_| {
        for end_calls in [Comm::abort, Comm::revoke] {
            let comm = Comm::all(2)[0];
            let unmatched = Unmatched::start(comm);
            std::thread::scope(|scope| {
                for request in &unmatched.requests[..4] {
                    scope.spawn(|| assert_eq!(request.wait(), gxclInvalidUsage));
                }
                sleep_ms(50);
                end_calls(comm);
            });
        }
    });
}

#[test]
fn a_request_that_has_succeeded_keeps_its_result_when_the_communicator_fails_or_ends() {
    on_each_transport(|_| {
        for end in [Comm::abort, Comm::revoke, Comm::destroy] {
            let comms = Comm::all(2);
            let requests = [0, 1].map(|rank| Request::of(|| comms[rank].barrier()));
            for request in requests {
                request.poll_until_done();
            }
            end(comms[0]);
            assert_eq!(comms[1].barrier(), gxclRemoteError);
            request::wait_all(requests);
        }
    });
}

/// Rank 0 or rank 1 ends its calls in the middle of large transfers. Each rank reuses its buffers as soon as its
/// requests are done, while the other may still be sending.
#[test]
fn the_buffers_of_a_failed_request_are_not_touched_again() {
    const MARKER: f32 = -7.0;
    on_each_transport(|_| {
        let ranks_done = Counter::new();
        processes(2, |parent| {
            let mut summed = vec![0.0; LARGE_COUNT];
            let mut sent = vec![0.0; LARGE_COUNT];
            let mut received = vec![0.0; LARGE_COUNT];
            for round in 0..24 {
                let comm = parent.duplicate();
                summed.fill(1.0);
                sent.fill(5.0);
                ok(comm.barrier());
                let started = [
                    Request::try_start(|| _ = comm.sum(&mut summed)),
                    Request::try_start(|| _ = comm.send_values(&sent, comm.next(), 0)),
                    Request::try_start(|| _ = comm.recv_values(&mut received, comm.next(), 0)),
                ];
                let must_end_calls = comm.rank == round % 2;
                let aborts = must_end_calls && round % 4 < 2;
                if must_end_calls {
                    std::thread::sleep(Duration::from_micros(150 * round as u64));
                    if aborts { comm.abort() } else { comm.revoke() }
                }
                let [sum, send, recv] = started.map(|request| request.map_or_else(|failure| failure, Request::wait));
                if sum == gxclSuccess {
                    assert_all(&summed, 2.0);
                }
                if recv == gxclSuccess {
                    assert_all(&received, 5.0);
                }
                for result in [sum, send, recv] {
                    assert!(matches!(result, gxclSuccess | gxclInvalidUsage | gxclRemoteError), "{result:?}");
                }
                for buffer in [&mut summed, &mut sent, &mut received] {
                    buffer.fill(MARKER);
                }
                ranks_done.arrive_and_wait_for(2 * (round as u64 + 1));
                if !aborts {
                    comm.destroy();
                }
                for buffer in [&summed, &sent, &received] {
                    assert_all(buffer, MARKER);
                }
            }
        });
    });
}

#[test]
fn a_mismatch_fails_the_request_on_every_rank_and_those_behind_it() {
    on_each_transport(|_| {
        let started = Counter::new();
        processes(2, |comm| {
            let mut mismatched = comm.own_values(4 + comm.rank);
            let mut later = comm.own_values(4);
            if comm.rank == 1 {
                started.wait_for(1);
                fails(group_as_request(|| ok(comm.sum(&mut mismatched))), gxclInvalidUsage, &["count 4", "count 5"]);
                return;
            }
            let requests = [Request::of(|| comm.sum(&mut mismatched)), Request::of(|| comm.sum(&mut later))];
            started.add(1);
            for request in requests {
                fails(request.wait(), gxclInvalidUsage, &["count 4", "count 5"]);
            }
            assert_all(&mismatched, 1.0);
            assert_all(&later, 1.0);
        });
    });
}

#[test]
fn the_arrival_timeout_ends_a_wait() {
    on_each_transport(|_| {
        let comm = Comm::all(2)[0];
        comm.set_timeout_ms(200);
        fails(Request::of(|| comm.barrier()).wait(), gxclTimeout, &["rank 1", "GXCL_TIMEOUT_MS"]);
    });
}

/// Rank 0 starts a request that waits for a call of `absent_rank`, and then talks with rank 1 until something fails.
fn check_that_other_traffic_defers_no_timeout(absent_rank: &str, start: impl Fn(Comm, &mut [u8]) -> gxclResult_t) {
    on_each_transport(|_| {
        let timed_out = Counter::new();
        processes(3, |comm| {
            let mut byte = [0u8];
            let peer = comm.rank ^ 1;
            let mut round_trip =
                || comm.send(&byte, peer, 0) == gxclSuccess && comm.recv(&mut byte, peer, 0) == gxclSuccess;
            if comm.rank == 0 {
                comm.set_timeout_ms(1000);
                let mut awaited = [0u8];
                let request = Request::of(|| start(comm, &mut awaited));
                while round_trip() {}
                fails(request.wait(), gxclTimeout, &[absent_rank, "GXCL_TIMEOUT_MS"]);
                timed_out.add(1);
            } else if comm.rank == 1 {
                while round_trip() {}
            }
            timed_out.wait_for(1);
        });
    });
}

#[test]
fn a_receive_times_out_while_other_traffic_flows() {
    check_that_other_traffic_defers_no_timeout("rank 2", |comm, buffer| comm.recv(buffer, 2, 0));
}

#[test]
fn a_collective_times_out_while_other_traffic_flows() {
    check_that_other_traffic_defers_no_timeout("Barrier", |comm, _| comm.barrier());
}

/// Rank 1's receive is blocked behind a stream of messages from rank 2, which rank 0's group takes part in too.
#[test]
fn a_send_does_not_time_out_while_its_group_makes_progress() {
    const MESSAGES: usize = 30;
    on_each_transport(|_| {
        processes(3, |comm| {
            let mut large = message(comm.rank, MIB);
            let mut small = [0u8; MESSAGES];
            if comm.rank == 2 {
                for _ in 0..MESSAGES {
                    sleep_ms(100);
                    ok(comm.send(&[1u8], 0, 0));
                    ok(comm.send(&[1u8], 1, 0));
                }
                return;
            }
            comm.set_timeout_ms(1500);
            let result = group_as_request(|| {
                let first_target = if comm.rank == 0 { &mut small[..] } else { &mut large[..MESSAGES] };
                for byte in first_target.chunks_mut(1) {
                    ok(comm.recv(byte, 2, 0));
                }
                ok(if comm.rank == 0 { comm.send(&large, 1, 0) } else { comm.recv(&mut large, 0, 0) });
            });
            ok(result);
            assert!(large == message(0, MIB));
        });
    });
}

#[test]
fn a_peer_that_has_gone_fails_no_request_that_does_not_need_it() {
    on_each_transport(|_| {
        let destroyed = Counter::new();
        processes(3, |comm| {
            let mut bytes = message(comm.rank, MIB);
            let early = if comm.rank == 0 { Some(Request::of(|| comm.recv(&mut bytes, 1, 0))) } else { None };
            ok(comm.barrier());
            if comm.rank == 2 {
                comm.destroy();
                destroyed.add(1);
                return;
            }
            destroyed.wait_for(1);
            sleep_ms(200);
            match early {
                Some(request) => ok(request.wait()),
                None => ok(Request::of(|| comm.send(&bytes, 0, 0)).wait()),
            }
            assert!(bytes == message(1, MIB));
        });
    });
}

/// One of the request's two communicators is aborted. The request may be done only once the other has let go too.
#[test]
fn a_request_on_two_communicators_is_done_only_when_neither_uses_its_buffers() {
    on_each_transport(|_| {
        let aborted = Comm::all(2);
        let healthy = Comm::all(2);
        let mut on_aborted = [0];
        let mut on_healthy = [0];
        let request = Request::start(|| {
            ok(aborted[0].recv(&mut on_aborted, 1, 0));
            ok(healthy[0].recv(&mut on_healthy, 1, 0));
        });
        aborted[0].abort();
        sleep_ms(50);
        let was_done_before_the_send = request.is_done();
        let _ = healthy[1].send(&[9], 0, 0);
        fails(request.wait(), gxclInvalidUsage, &["aborted"]);
        sleep_ms(50);
        assert_eq!(on_healthy, if was_done_before_the_send { [0] } else { [9] });
    });
}
