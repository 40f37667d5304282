//! The counters of calls, bytes and waits, through the C interface.

use crate::support::relay::{Outcome, Session};
use crate::support::*;

const MILLISECOND: u64 = 1_000_000;

pub fn counters_of(comm: Comm) -> gxclCounters_t {
    let mut counters =
        gxclCounters_t { size: size_of::<gxclCounters_t>(), magic: GXCL_API_MAGIC, ..Default::default() };
    ok(unsafe { gxclCommGetCounters(comm.raw, &mut counters) });
    counters
}

fn fresh_peer_counters() -> gxclPeerCounters_t {
    gxclPeerCounters_t { size: size_of::<gxclPeerCounters_t>(), magic: GXCL_API_MAGIC, ..Default::default() }
}

pub fn peer_counters_of(comm: Comm, peer: usize) -> gxclPeerCounters_t {
    let mut counters = fresh_peer_counters();
    ok(unsafe { gxclCommGetPeerCounters(comm.raw, peer as i32, &mut counters) });
    counters
}

fn check_calls_and_bytes(comm: Comm) {
    if comm.rank == 0 {
        ok(comm.send(&[0; 100_000], 1, 5));
        ok(comm.send(&[0; 7], 1, 6));
    } else {
        ok(comm.recv(&mut [0; 100_000], 0, 5));
        ok(comm.recv_any(&mut [0; 7], 6, &mut 0));
    }
    let peer = peer_counters_of(comm, comm.next());
    let (sent, received) = if comm.rank == 0 { (100_007, 0) } else { (0, 100_007) };
    assert_eq!((peer.calls, peer.bytesSent, peer.bytesReceived), (2, sent, received));

    comm.assert_sums(1);
    comm.assert_sums(100_000);
    ok(comm.barrier());
    let totals = counters_of(comm);
    assert_eq!((totals.calls, totals.collectives, totals.bytes, totals.reconnects), (5, 3, 500_011, 0));
}

#[test]
fn calls_and_bytes_are_counted_exactly() {
    on_each_transport(|transport| {
        processes(2, |comm| {
            check_calls_and_bytes(comm);
            let peer = peer_counters_of(comm, comm.next());
            let of_collectives = if transport == "tcp" { 2 * 400_004 } else { 0 };
            assert_eq!(peer.bytesSent + peer.bytesReceived, 100_007 + of_collectives);
        });
    });
    isolated(|| Session::new(2).run(Outcome::Succeeded, check_calls_and_bytes));
}

#[test]
fn a_wait_is_put_down_to_the_rank_that_was_late() {
    on_each_transport(|_| {
        processes(3, |comm| {
            for count in [1, 100_000] {
                ok(comm.barrier());
                let totals_before = counters_of(comm);
                let before = peer_counters_of(comm, 2);
                sleep_ms(if comm.rank == 2 { 400 } else { 0 });
                comm.assert_sums(count);
                let totals = counters_of(comm);
                let after = peer_counters_of(comm, 2);
                if comm.rank != 2 {
                    assert!(after.arrivalWaitNs - before.arrivalWaitNs > 100 * MILLISECOND, "{after:?}");
                    assert_eq!(after.lateCalls - before.lateCalls, 1);
                    assert!(totals.timeWaitingNs - totals_before.timeWaitingNs > 100 * MILLISECOND, "{totals:?}");
                }
                assert!(totals.timeWaitingNs <= totals.timeInCallsNs && totals.timeInCallsNs < totals.elapsedNs);
            }
        });
    });
}

#[test]
fn a_receive_that_is_posted_early_counts_as_a_wait_only_while_the_program_waits() {
    processes(2, |comm| {
        if comm.rank == 1 {
            ok(comm.recv(&mut [], 0, 0));
            sleep_ms(400);
            return ok(comm.send(&[1], 0, 0));
        }
        let mut message = [0];
        let request = request::Request::of(|| comm.recv(&mut message, 1, 0));
        sleep_ms(100);
        assert_eq!(counters_of(comm).timeWaitingNs, 0);
        ok(comm.send(&[], 1, 0));
        ok(request.wait());
        assert!(peer_counters_of(comm, 1).arrivalWaitNs > 100 * MILLISECOND);
    });
}

#[test]
fn a_receive_that_is_posted_early_is_not_blamed_for_the_waits_of_other_calls() {
    processes(3, |comm| {
        let mut message = [0];
        let request = (comm.rank == 0).then(|| request::Request::of(|| comm.recv(&mut message, 1, 0)));
        let before = peer_counters_of(comm, 1).arrivalWaitNs;
        match comm.rank {
            0 => ok(comm.recv(&mut [], 2, 0)),
            2 => {
                sleep_ms(100);
                ok(comm.send(&[], 0, 0));
            }
            _ => {}
        }
        assert_eq!(peer_counters_of(comm, 1).arrivalWaitNs, before);
        ok(comm.barrier());
        match request {
            Some(request) => ok(request.wait()),
            None if comm.rank == 1 => ok(comm.send(&[1], 0, 0)),
            None => {}
        }
    });
}

#[test]
fn the_payloads_of_exchanges_are_counted_at_both_ends() {
    let sent = Counter::new();
    let received = Counter::new();
    processes(2, |comm| {
        crate::exchange::patterns::run_random_exchanges(comm, 6);
        let peer = peer_counters_of(comm, comm.next());
        if comm.rank == 0 { sent.add(peer.bytesSent) } else { received.add(peer.bytesReceived) }
    });
    assert!(sent.get() > 0 && sent.get() == received.get());
}

/// Any reading of the clock would show as time in calls.
#[test]
fn calls_that_do_not_wait_are_not_timed() {
    let has_sent = Counter::new();
    processes(2, |comm| {
        if comm.rank == 0 {
            ok(comm.send(&[0; 100], 1, 0));
            ok(comm.broadcast(&mut [0; 100], 0));
            has_sent.add(1);
        } else {
            has_sent.wait_for(1);
            ok(comm.recv(&mut [0; 100], 0, 0));
            ok(comm.broadcast(&mut [0; 100], 0));
        }
        assert!(matches!(counters_of(comm), gxclCounters_t { calls: 2, timeInCallsNs: 0, .. }));
    });
    processes(1, |comm| {
        comm.assert_sums(LARGE_COUNT);
        assert!(matches!(counters_of(comm), gxclCounters_t { calls: 1, timeInCallsNs: 0, .. }));
    });
}

#[test]
fn only_the_declared_size_is_written_and_bad_arguments_are_refused() {
    processes(1, |comm| {
        ok(comm.barrier());
        let size = std::mem::offset_of!(gxclCounters_t, collectives);
        let mut shorter = gxclCounters_t { size, magic: GXCL_API_MAGIC, collectives: 77, ..Default::default() };
        unsafe {
            ok(gxclCommGetCounters(comm.raw, &mut shorter));
            assert_eq!((shorter.calls, shorter.collectives), (1, 77));
            fails(gxclCommGetCounters(comm.raw, &mut Default::default()), gxclInvalidArgument, &["INITIALIZER"]);
            fails(gxclCommGetCounters(comm.raw, null_mut()), gxclInvalidArgument, &["NULL"]);
            for peer in [-1, 1] {
                let result = gxclCommGetPeerCounters(comm.raw, peer, &mut fresh_peer_counters());
                fails(result, gxclInvalidArgument, &[&format!("peer {peer}")]);
            }
            fails(gxclRangePush(std::ptr::null(), comm.raw), gxclInvalidArgument, &["NULL"]);
        }
    });
}
