//! An outstanding send or receive holds up nothing else, and neither does another communicator.

use crate::support::request::{Request, wait_all};
use crate::support::*;

/// Makes every sort of call that must not be held up: collectives, transfers with other tags both ways, and a split.
fn make_unrelated_calls(comm: Comm) {
    const UNRELATED_TAG: u64 = u64::MAX;
    comm.assert_sums(1);
    comm.assert_sums(300_000);
    ok(Request::of(|| comm.barrier()).wait());
    for len in [8, 300_000] {
        for sender in [0, 1] {
            let mut bytes = message(comm.rank, len);
            if comm.rank == sender {
                ok(comm.send(&bytes, comm.next(), UNRELATED_TAG));
            } else {
                ok(comm.recv(&mut bytes, sender, UNRELATED_TAG));
            }
            assert!(bytes == message(sender, len));
        }
    }
    comm.duplicate().destroy();
    // Rank 1 waits long enough for the search for cycles to run, which must find none.
    if comm.rank == 0 {
        sleep_ms(150);
    }
    ok(comm.barrier());
}

/// Rank 0 sends `messages` messages of `len` bytes to rank 1. `early_rank` starts a request for each before the unrelated
/// calls, and the other rank makes its blocking calls only after those.
fn check_outstanding_transfers(early_rank: usize, messages: usize, len: usize) {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut buffers: Vec<_> = (0..messages).map(|index| message(index + comm.rank, len)).collect();
            if comm.rank == early_rank {
                let requests: Vec<_> =
                    buffers.iter_mut().map(|bytes| Request::of(|| comm.transfer(bytes, 0, 1))).collect();
                make_unrelated_calls(comm);
                wait_all(requests);
            } else {
                make_unrelated_calls(comm);
                for bytes in &mut buffers {
                    ok(comm.transfer(bytes, 0, 1));
                }
            }
            for (index, bytes) in buffers.iter().enumerate() {
                assert!(*bytes == message(index, len), "message {index}");
            }
            comm.destroy();
        });
    });
}

const SENDER: usize = 0;
const RECEIVER: usize = 1;

#[test]
fn a_small_send_holds_up_nothing() {
    check_outstanding_transfers(SENDER, 1, 8);
}

#[test]
fn a_large_send_holds_up_nothing() {
    check_outstanding_transfers(SENDER, 1, 8 * MIB);
}

#[test]
fn thousands_of_small_sends_hold_up_nothing() {
    check_outstanding_transfers(SENDER, 5000, 100);
}

#[test]
fn hundreds_of_sends_at_the_eager_limit_hold_up_nothing() {
    check_outstanding_transfers(SENDER, 200, 64 * KIB);
}

#[test]
fn a_small_receive_holds_up_nothing() {
    check_outstanding_transfers(RECEIVER, 1, 8);
}

#[test]
fn a_large_receive_holds_up_nothing() {
    check_outstanding_transfers(RECEIVER, 1, 8 * MIB);
}

#[test]
fn thousands_of_receives_hold_up_nothing() {
    check_outstanding_transfers(RECEIVER, 5000, 100);
}

#[test]
fn receives_from_any_source_hold_up_nothing_and_report_their_senders() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut byte = [0];
            let mut source = -1;
            let request = Request::of(|| comm.recv_any(&mut byte, 0, &mut source));
            make_unrelated_calls(comm);
            ok(comm.send(&[7 + comm.rank as u8], comm.next(), 0));
            ok(request.wait());
            assert_eq!(source as usize, comm.next());
            assert_eq!(byte, [7 + comm.next() as u8]);
        });
    });
}

/// The receive that shares a request with the first all-reduce is matched only after later collectives.
#[test]
fn a_receive_does_not_hold_up_the_collectives_that_follow_its_request() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut values = comm.own_values(SMALL_COUNT);
            let mut byte = [0];
            let request = Request::start(|| {
                ok(comm.recv(&mut byte, comm.next(), 0));
                ok(comm.sum(&mut values));
            });
            make_unrelated_calls(comm);
            ok(comm.send(&[9], comm.next(), 0));
            ok(request.wait());
            assert_all(&values, 3.0);
            assert_eq!(byte, [9]);
        });
    });
}

#[test]
fn an_outstanding_collective_does_not_hold_up_sends_and_receives() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for count in [SMALL_COUNT, LARGE_COUNT] {
                let mut values = comm.own_values(count);
                let early = if comm.rank == 0 { Some(Request::of(|| comm.sum(&mut values))) } else { None };
                for (sender, len) in [(0, 8), (1, 8), (0, MIB), (1, MIB)] {
                    let mut bytes = message(comm.rank, len);
                    ok(comm.transfer(&mut bytes, sender, 1 - sender));
                    assert!(bytes == message(sender, len));
                }
                match early {
                    Some(request) => ok(request.wait()),
                    None => ok(comm.sum(&mut values)),
                }
                assert_all(&values, 3.0);
            }
        });
    });
}

/// Each rank starts a request on one communicator, and then blocks in a call on the other.
#[test]
fn ranks_may_use_two_communicators_in_opposite_orders() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let both = [comm, comm.duplicate()];
            for count in [SMALL_COUNT, LARGE_COUNT] {
                let mut values = comm.own_values(count);
                let request = Request::of(|| both[comm.rank].sum(&mut values));
                both[comm.next()].assert_sums(count);
                ok(request.wait());
                assert_all(&values, 3.0);
            }
        });
    });
}

#[test]
fn a_stalled_communicator_holds_up_no_other_even_if_a_request_spans_both() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let stalled = comm.duplicate();
            let mut on_stalled = comm.own_values(LARGE_COUNT);
            let mut on_other = comm.own_values(LARGE_COUNT);
            if comm.rank == 0 {
                let request = Request::start(|| {
                    ok(stalled.sum(&mut on_stalled));
                    ok(comm.sum(&mut on_other));
                });
                make_unrelated_calls(comm);
                ok(request.wait());
            } else {
                ok(comm.sum(&mut on_other));
                make_unrelated_calls(comm);
                ok(stalled.sum(&mut on_stalled));
            }
            assert_all(&on_stalled, 3.0);
            assert_all(&on_other, 3.0);
        });
    });
}
