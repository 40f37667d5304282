//! Destroy fails unmatched receives, and waits for other requests at most the liveness limit.

use crate::support::request::{Request, wait_all};
use crate::support::*;

/// Destroy returns within this time unless it runs into the default liveness limit of 30 s.
const WELL_BELOW_THE_DEFAULT_LIVENESS: Duration = Duration::from_secs(10);

#[test]
fn destroy_fails_unmatched_receives_without_waiting() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let mut small = [0];
        let mut large = vec![0; MIB];
        let mut from_any_source = [0];
        let mut source = -1;
        let requests = [
            Request::of(|| comms[0].recv(&mut small, 1, 0)),
            Request::of(|| comms[0].recv(&mut large, 1, 1)),
            Request::of(|| comms[0].recv_any(&mut from_any_source, 2, &mut source)),
        ];
        let start = now();
        comms[0].destroy();
        assert!(now() - start < WELL_BELOW_THE_DEFAULT_LIVENESS);
        for request in requests {
            assert!(request.is_done());
            fails(request.wait(), gxclInvalidUsage, &["destroy"]);
        }
        let _ = comms[1].send(&[9], 0, 0);
        sleep_ms(20);
        assert_eq!(small, [0]);
    });
}

#[test]
fn destroy_frees_a_thread_that_waits_for_an_unmatched_receive() {
    on_each_transport(|_| {
        let comm = Comm::all(2)[0];
        let mut byte = [0];
        let request = Request::of(|| comm.recv(&mut byte, 1, 0));
        let waiter = std::thread::spawn(move || request.wait());
        sleep_ms(50);
        comm.destroy();
        assert_eq!(waiter.join().unwrap(), gxclInvalidUsage);
    });
}

/// The calls that depend on the unmatched receive can never run, so there is nothing to wait for.
#[test]
fn destroy_fails_the_calls_that_depend_on_an_unmatched_receive_without_waiting() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let mut values = [1.0];
        let mut peers_values = [2.0];
        let peers_recv = Request::of(|| comms[1].recv_values(&mut peers_values, 0, 0));
        let chain = Request::start(|| {
            ok(comms[0].recv_values(&mut values, 1, 0));
            ok(comms[0].send_values(&values, 1, 0));
            ok(comms[0].sum(&mut values));
        });
        let start = now();
        comms[0].destroy();
        assert!(now() - start < WELL_BELOW_THE_DEFAULT_LIVENESS);
        fails(chain.wait(), gxclInvalidUsage, &["destroy"]);
        assert_ne!(peers_recv.wait(), gxclSuccess);
        assert_eq!(peers_values, [2.0]);
    });
}

/// The message for rank 0's receive has arrived before the destroy, but the receive still waits for the all-reduce.
#[test]
fn destroy_waits_for_a_chain_whose_receive_is_matched_but_has_to_wait() {
    on_each_transport(|_| {
        let sent = Counter::new();
        processes(2, |comm| {
            let mut values = comm.own_values(1);
            if comm.rank == 0 {
                let chain = Request::start(|| {
                    ok(comm.sum(&mut values));
                    ok(comm.recv_values(&mut values, 1, 0));
                    ok(comm.send_values(&values, 1, 0));
                });
                sent.wait_for(1);
                sleep_ms(100);
                comm.destroy();
                ok(chain.wait());
            } else {
                ok(comm.send_values(&[10.0], 0, 0));
                sent.add(1);
                sleep_ms(300);
                ok(comm.sum(&mut values));
                ok(comm.recv_values(&mut values, 0, 0));
            }
            assert_eq!(values, [10.0]);
        });
    });
}

/// The unmatched receive must not drag the other requests down with it.
#[test]
fn destroy_waits_for_sends_and_collectives_whose_peer_is_late() {
    on_each_transport(|_| {
        let destroying = Counter::new();
        processes(2, |comm| {
            let mut values = comm.own_values(LARGE_COUNT);
            let mut bytes = message(comm.rank, 4 * MIB);
            if comm.rank == 0 {
                let mut byte = [0];
                let unmatched = Request::of(|| comm.recv(&mut byte, 1, 0));
                let requests = [Request::of(|| comm.send(&bytes, 1, 0)), Request::of(|| comm.sum(&mut values))];
                destroying.add(1);
                comm.destroy();
                assert!(requests.iter().all(|request| request.is_done()));
                wait_all(requests);
                assert_eq!(unmatched.wait(), gxclInvalidUsage);
            } else {
                destroying.wait_for(1);
                sleep_ms(200);
                ok(comm.sum(&mut values));
                ok(comm.recv(&mut bytes, 0, 0));
            }
            assert_all(&values, 3.0);
            assert!(bytes == message(0, 4 * MIB));
        });
    });
}

/// Rank 1's send is complete before rank 0 destroys, so the receive is matched, whether or not rank 0 has noticed.
#[test]
fn destroy_completes_a_receive_whose_message_has_been_sent() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let mut bytes = vec![0; 4 * MIB];
        let request = Request::of(|| comms[0].recv(&mut bytes, 1, 0));
        ok(comms[1].send(&message(1, 4 * MIB), 0, 0));
        comms[0].destroy();
        ok(request.wait());
        assert!(bytes == message(1, 4 * MIB));
    });
}

#[test]
fn destroy_gives_up_on_a_live_peer_that_never_comes_at_the_liveness_limit() {
    const LIVENESS: Duration = Duration::from_millis(700);
    on_each_transport(|_| {
        set_env("GXCL_LIVENESS_MS", LIVENESS.as_millis());
        let comm = Comm::all(2)[0];
        let bytes = vec![0; 4 * MIB];
        let requests = [Request::of(|| comm.send(&bytes, 1, 0)), Request::of(|| comm.barrier())];
        let start = now();
        let _ = gxclCommDestroy(comm.raw);
        let elapsed = now() - start;
        assert!((LIVENESS / 2..WELL_BELOW_THE_DEFAULT_LIVENESS).contains(&elapsed), "{elapsed:?}");
        for request in requests {
            assert!(request.is_done());
            assert_ne!(request.wait(), gxclSuccess);
        }
        fails(comm.barrier(), gxclInvalidArgument, &["communicator"]);
    });
}

#[test]
fn finalize_follows_the_outstanding_collectives() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut values = comm.own_values(LARGE_COUNT);
            if comm.rank == 1 {
                sleep_ms(100);
            }
            let request = Request::of(|| comm.sum(&mut values));
            ok(gxclCommFinalize(comm.raw));
            ok(request.wait());
            assert_all(&values, 3.0);
            comm.destroy();
        });
    });
}

#[test]
fn a_process_may_exit_with_requests_outstanding() {
    on_each_transport(|_| {
        processes(2, |comm| {
            ok(comm.barrier());
            if comm.rank == 1 {
                fails(comm.recv(&mut [0], 0, 0), gxclRemoteError, &["rank 0"]);
                return;
            }
            let request = Request::of(|| comm.recv(vec![0; MIB].leak(), 1, 0));
            ok(request.set_callback(|_| ()));
            unsafe { libc::exit(0) };
        });
    });
}
