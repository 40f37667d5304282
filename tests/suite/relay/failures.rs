//! A rank or the coordinator of a relay session leaves, dies or freezes.

use crate::support::relay::{Outcome, Session};
use crate::support::*;

#[test]
fn a_rank_may_finish_first() {
    let destroyed = Counter::new();
    let received = Counter::new();
    Session::new(3).run(Outcome::Failed, |comm| {
        let mut bytes = [comm.rank as u8; 9];
        if comm.rank == 2 {
            ok(comm.send(&bytes, 0, 0));
            comm.destroy();
            destroyed.add(1);
            return;
        }
        destroyed.wait_for(1);
        ok(comm.transfer(&mut bytes, 2, 0));
        ok(comm.transfer(&mut bytes, 0, 1));
        assert_eq!(bytes, [2; 9]);
        received.arrive_and_wait_for(2);
        fails(comm.barrier(), gxclRemoteError, &["rank 2", "destroyed"]);
    });
}

/// Rank 2 runs `misbehave` while the others are in a barrier. That must fail with `expected`, and name rank 2 and `word`.
fn check_that_rank_2_is_named(misbehave: impl Fn(Comm), expected: gxclResult_t, word: &str) {
    isolated(|| {
        set_env("GXCL_LIVENESS_MS", 2000);
        let mut session = Session::new(3);
        let ready = Counter::new();
        let mut ranks = session.start_all(|comm| {
            ok(gxclCommSetRelayTimeout(comm.raw, 4000));
            ready.arrive_and_wait_for(3);
            if comm.rank == 2 {
                misbehave(comm);
            } else {
                fails(comm.barrier(), expected, &["rank 2", word]);
            }
        });
        let _rank_2 = ranks.pop();
        join_all(ranks);
        assert_ne!(session.coordinator.status(), 0);
    });
}

#[test]
fn a_rank_that_dies_freezes_aborts_or_is_late_is_named() {
    check_that_rank_2_is_named(|_| raise(libc::SIGKILL), gxclRemoteError, "ended");
    check_that_rank_2_is_named(|_| raise(libc::SIGSTOP), gxclTimeout, "silent");
    check_that_rank_2_is_named(Comm::abort, gxclRemoteError, "abort");
    check_that_rank_2_is_named(|_| sleep_until_killed(), gxclTimeout, "4000 ms");
}

#[test]
fn a_ranks_own_timeout_names_the_absent_rank() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_until_killed());
    let waiting = session.start(0, |comm| {
        comm.set_timeout_ms(200);
        fails(comm.barrier(), gxclTimeout, &["200 ms", "rank 1"]);
    });
    waiting.join();
}

#[test]
fn the_time_before_a_call_does_not_count_towards_its_timeout() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_until_killed());
    let waiting = session.start(0, |comm| {
        comm.set_timeout_ms(50);
        sleep_ms(100);
        let start = now();
        fails(comm.barrier(), gxclTimeout, &["50 ms"]);
        assert!(now() - start >= Duration::from_millis(50));
    });
    waiting.join();
}

#[test]
fn a_rank_that_connects_over_loopback_is_named_without_an_address() {
    Session::new(2).run(Outcome::Failed, |comm| {
        if comm.rank == 0 {
            fails(comm.barrier(), gxclRemoteError, &["rank 1"]);
            assert!(!last_error().contains("on host"), "{}", last_error());
        }
    });
}

#[test]
fn a_coordinator_that_dies_or_freezes_is_an_error() {
    for (signal, expected) in [(libc::SIGKILL, gxclRemoteError), (libc::SIGSTOP, gxclTimeout)] {
        isolated(|| {
            set_env("GXCL_LIVENESS_MS", 1500);
            let session = Session::new(2);
            let joined = Counter::new();
            let signalled = Counter::new();
            let ranks = session.start_all(|comm| {
                joined.add(1);
                signalled.wait_for(1);
                fails(comm.barrier(), expected, &["coordinator", &session.address]);
            });
            joined.wait_for(2);
            session.coordinator.signal(signal);
            sleep_ms(100);
            signalled.add(1);
            join_all(ranks);
        });
    }
}

#[test]
fn abort_frees_a_waiting_call() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_until_killed());
    let waiting = session.start(0, |comm| {
        let aborter = std::thread::spawn(move || {
            sleep_ms(200);
            comm.abort();
        });
        assert_ne!(comm.barrier(), gxclSuccess);
        aborter.join().unwrap();
    });
    waiting.join();
}
