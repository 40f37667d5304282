//! A group that is refused has no effect. That includes a group whose order makes a cycle within one rank.

use crate::support::relay::{Outcome, Session};
use crate::support::request::group_as_request;
use crate::support::*;

/// Rank 0 makes a group of harmless calls on `comm`, followed by `offending_calls`. That must be refused, both as a
/// blocking group and as a request, and must leave no trace in the buffers, in the sequence numbers or on the peer.
fn check_refusal(comm: Comm, expected: gxclResult_t, words: &[&str], offending_calls: impl Fn()) {
    let mut values = comm.own_values(1);
    let mut copy = [0; 3];
    let mut received = [0];
    if comm.rank == 1 {
        ok(comm.send(&[7], 0, 0));
    }
    ok(comm.barrier());
    if comm.rank == 0 {
        let mut calls = || {
            ok(comm.send(b"abc", 0, 100));
            ok(comm.recv(&mut copy, 0, 100));
            ok(comm.send(&[1], 1, 0));
            ok(comm.recv(&mut received, 1, 0));
            ok(comm.sum(&mut values));
            offending_calls();
        };
        fails(group(&mut calls), expected, words);
        fails(group_as_request(&mut calls), expected, words);
    }
    assert_eq!(copy, [0; 3]);
    assert_eq!(received, [0]);
    assert_eq!(values, comm.own_values(1));
    comm.assert_sums(5);
    if comm.rank == 0 {
        ok(comm.send(&[7], 1, 0));
    }
    ok(comm.recv(&mut received, comm.next(), 0));
    assert_eq!(received, [7]);
}

/// Runs a test on two ranks that have two communicators, and asserts that the second is still usable afterwards.
fn with_a_second_communicator(test: impl Fn(Comm, Comm)) {
    on_each_transport(|_| {
        processes(2, |comm| {
            let second = comm.duplicate();
            test(comm, second);
            second.assert_sums(5);
        });
    });
}

#[test]
fn an_unmatched_send_to_oneself_on_the_second_communicator() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidUsage, &["same group"], || ok(second.send(b"abc", 0, 0)));
    });
}

#[test]
fn an_unmatched_receive_from_oneself_on_the_second_communicator() {
    with_a_second_communicator(|comm, second| {
        let buffer = vec![0u8; 3].leak().as_mut_ptr().cast();
        check_refusal(comm, gxclInvalidUsage, &["same group"], || {
            ok(unsafe { gxclRecv(buffer, 3, U8, 0, second.raw, null_mut()) });
        });
    });
}

#[test]
fn a_send_to_oneself_whose_receive_has_another_size() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidUsage, &["2 bytes", "3 bytes"], || {
            ok(second.send(b"ab", 0, 0));
            ok(second.recv(vec![0; 3].leak(), 0, 0));
        });
    });
}

#[test]
fn a_bad_argument_on_the_second_communicator() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidArgument, &["root 2"], || _ = second.broadcast(&mut [0], 2));
    });
}

#[test]
fn a_second_communicator_that_is_destroyed_before_the_group_ends() {
    on_each_transport(|_| {
        processes(2, |comm| {
            check_refusal(comm, gxclInvalidArgument, &["communicator"], || {
                let short_lived = Comm::all(1)[0];
                ok(short_lived.barrier());
                short_lived.abort();
            });
        });
    });
}

/// Each of two sends to oneself carries what the other's receive writes.
fn make_a_cycle_of_sends_to_oneself(first_comm: Comm, second_comm: Comm) {
    let first = vec![1; 8].leak();
    let second = vec![2; 8].leak();
    ok(first_comm.recv(first, 0, 1));
    ok(second_comm.send(first, 0, 2));
    ok(second_comm.recv(second, 0, 2));
    ok(first_comm.send(second, 0, 1));
}

#[test]
fn a_cycle_of_sends_to_oneself() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidUsage, &["cycle"], || make_a_cycle_of_sends_to_oneself(comm, comm));
        check_refusal(comm, gxclInvalidUsage, &["cycle"], || make_a_cycle_of_sends_to_oneself(comm, second));
    });
}

#[test]
fn a_send_to_oneself_of_a_sum_that_needs_its_receive() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidUsage, &["cycle"], || {
            let values = vec![1.0; 8].leak();
            ok(comm.recv_values(values, 0, 1));
            ok(second.sum(values));
            ok(comm.send_values(values, 0, 1));
        });
    });
}

/// The send depends on the second collective, and the first collective on the receive.
#[test]
fn a_cycle_that_the_order_of_a_communicators_collectives_closes() {
    with_a_second_communicator(|comm, second| {
        check_refusal(comm, gxclInvalidUsage, &["cycle"], || {
            let earlier = vec![1.0; 8].leak();
            let later = vec![1.0; 8].leak();
            ok(comm.recv_values(earlier, 0, 1));
            ok(second.sum(earlier));
            ok(second.sum(later));
            ok(comm.send_values(later, 0, 1));
        });
    });
}

#[test]
fn refusals_in_a_relay_session() {
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let direct = Comm::all(1)[0];
        check_refusal(comm, gxclInvalidUsage, &["same group"], || ok(direct.send(b"abc", 0, 0)));
        check_refusal(comm, gxclInvalidUsage, &["cycle"], || make_a_cycle_of_sends_to_oneself(comm, comm));
        ok(comm.barrier());
    });
}
