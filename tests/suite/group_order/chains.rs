//! Typical groups in which one call depends on another.

use crate::exchange::layer::{NO_PAYLOAD, early_part, first_part, new_pool};
use crate::support::relay::{Outcome, Session};
use crate::support::request::{Request, group_as_request};
use crate::support::*;

/// Runs `body` on two ranks with a small and a large count, on each transport and in a relay session.
fn on_two_ranks(body: impl Fn(Comm, usize)) {
    let with_each_count = |comm: Comm| {
        for count in [1, LARGE_COUNT] {
            body(comm, count);
            ok(comm.barrier());
        }
    };
    on_each_transport(|_| processes(2, with_each_count));
    Session::new(2).run(Outcome::Succeeded, with_each_count);
}

/// Lets the other rank get well into its group.
fn be_late() {
    sleep_ms(20);
}

#[test]
fn a_send_carries_the_result_of_an_earlier_all_reduce() {
    on_two_ranks(|comm, count| {
        let mut values = comm.own_values(count);
        let mut received = vec![0.0; count];
        ok(group(|| {
            ok(comm.sum(&mut values));
            if comm.rank == 0 {
                ok(comm.send_values(&values, 1, 0));
            } else {
                ok(comm.recv_values(&mut received, 0, 0));
            }
        }));
        assert_all(&values, 3.0);
        if comm.rank == 1 {
            assert_all(&received, 3.0);
        }
    });
}

#[test]
fn an_all_reduce_takes_what_an_earlier_receive_has_written() {
    on_two_ranks(|comm, count| {
        let mut values = comm.own_values(count);
        let sent = vec![10.0; count];
        ok(group(|| {
            if comm.rank == 0 {
                ok(comm.recv_values(&mut values, 1, 0));
            } else {
                ok(comm.send_values(&sent, 0, 0));
            }
            ok(comm.sum(&mut values));
        }));
        assert_all(&values, 12.0);
    });
}

#[test]
fn all_reduces_of_one_buffer_on_two_communicators_follow_each_other() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let second = comm.duplicate();
            for count in [1, LARGE_COUNT] {
                let mut values = comm.own_values(count);
                ok(group(|| {
                    ok(comm.sum(&mut values));
                    ok(second.sum(&mut values));
                }));
                assert_all(&values, 6.0);
            }
        });
    });
}

#[test]
fn two_ranks_that_send_a_buffer_and_then_receive_into_it_swap_it() {
    on_two_ranks(|comm, count| {
        for late_rank in [None, Some(0), Some(1)] {
            let mut bytes = message(comm.rank, 4 * count);
            if late_rank == Some(comm.rank) {
                be_late();
            }
            ok(group(|| {
                ok(comm.send(&bytes, comm.next(), 0));
                ok(comm.recv(&mut bytes, comm.next(), 0));
            }));
            assert!(bytes == message(comm.next(), 4 * count));
        }
    });
}

/// Each buffer is sent on, overwritten by what arrives, and sent on again, all in one group.
#[test]
fn a_buffer_can_be_passed_around_a_ring_several_times_in_one_group() {
    const SHIFTS: usize = 3;
    on_each_transport(|_| {
        processes(4, |comm| {
            for len in [8, 64 * KIB, 64 * KIB + 1, 4 * MIB] {
                let mut bytes = message(comm.rank, len);
                ok(group_as_request(|| {
                    for _ in 0..SHIFTS {
                        ok(comm.send(&bytes, comm.next(), 0));
                        ok(comm.recv(&mut bytes, comm.previous(), 0));
                    }
                }));
                assert!(bytes == message((comm.rank + comm.ranks - SHIFTS) % comm.ranks, len));
            }
        });
    });
}

/// There are more small sends than the link buffers, so some of them have to wait for their receives.
#[test]
fn many_small_buffers_can_be_swapped_in_one_group() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut bytes = message(comm.rank, 2000 * 1000);
            ok(group(|| {
                for piece in bytes.chunks(1000) {
                    ok(comm.send(piece, comm.next(), 0));
                }
                for piece in bytes.chunks_mut(1000) {
                    ok(comm.recv(piece, comm.next(), 0));
                }
            }));
            assert!(bytes == message(comm.next(), 2000 * 1000));
        });
    });
}

#[test]
fn a_send_keeps_the_old_values_although_the_peer_receives_only_after_the_all_reduce_that_overwrites_them() {
    on_two_ranks(|comm, count| {
        let mut values = comm.own_values(count);
        if comm.rank == 0 {
            ok(group(|| {
                ok(comm.send_values(&values, 1, 0));
                ok(comm.sum(&mut values));
            }));
        } else {
            let mut received = vec![0.0; count];
            ok(comm.sum(&mut values));
            ok(comm.recv_values(&mut received, 0, 0));
            assert_all(&received, 1.0);
        }
        assert_all(&values, 3.0);
    });
}

/// The later send comes once in the same group, and once as a call of its own after the group has become a request.
#[test]
fn a_send_does_not_overtake_an_earlier_one_with_its_tag_that_has_to_wait() {
    on_two_ranks(|comm, count| {
        let mut values = comm.own_values(count);
        let second = vec![20.0; count];
        let third = vec![30.0; count];
        if comm.rank == 0 {
            let request = Request::start(|| {
                ok(comm.sum(&mut values));
                ok(comm.send_values(&values, 1, 0));
                ok(comm.send_values(&second, 1, 0));
            });
            ok(comm.send_values(&third, 1, 0));
            ok(request.wait());
            return;
        }
        be_late();
        ok(comm.sum(&mut values));
        for expected in [3.0, 20.0, 30.0] {
            ok(comm.recv_values(&mut values, 0, 0));
            assert_all(&values, expected);
        }
    });
}

/// The messages arrive while the first receive still waits for the all-reduce. One later receive names no source.
#[test]
fn a_receive_does_not_overtake_an_earlier_one_with_its_tag_that_has_to_wait() {
    on_two_ranks(|comm, count| {
        let mut values = comm.own_values(count);
        let mut buffers = [10.0, 20.0, 30.0, 40.0].map(|value| vec![value; count]);
        if comm.rank == 1 {
            let sends = Request::start(|| {
                for buffer in &buffers {
                    ok(comm.send_values(buffer, 0, 0));
                }
            });
            be_late();
            ok(comm.sum(&mut values));
            ok(sends.wait());
            return;
        }
        let [_, second, third, fourth] = &mut buffers;
        for buffer in [&mut *second, third, fourth] {
            buffer.fill(0.0);
        }
        let request = Request::start(|| {
            ok(comm.sum(&mut values));
            ok(comm.recv_values(&mut values, 1, 0));
            ok(comm.recv_values(second, 1, 0));
            let buffer = third.as_mut_ptr().cast();
            ok(unsafe { gxclRecvTagged(buffer, count, F32, GXCL_ANY_SOURCE, 0, null_mut(), comm.raw, null_mut()) });
        });
        ok(comm.recv_values(fourth, 1, 0));
        ok(request.wait());
        assert_all(&values, 10.0);
        assert_all(second, 20.0);
        assert_all(third, 30.0);
        assert_all(fourth, 40.0);
    });
}

#[test]
fn a_collective_does_not_overtake_an_earlier_one_that_has_to_wait() {
    on_two_ranks(|comm, count| {
        let mut first = comm.own_values(count);
        let mut second = vec![100.0; count];
        let mut third = vec![1000.0; count];
        if comm.rank == 0 {
            let request = Request::start(|| {
                ok(comm.recv_values(&mut first, 1, 0));
                ok(comm.sum(&mut first));
                ok(comm.sum(&mut second));
            });
            ok(comm.sum(&mut third));
            ok(request.wait());
        } else {
            be_late();
            ok(comm.send_values(&vec![10.0; count], 0, 0));
            for values in [&mut first, &mut second, &mut third] {
                ok(comm.sum(values));
            }
        }
        assert_all(&first, 12.0);
        assert_all(&second, 200.0);
        assert_all(&third, 2000.0);
    });
}

#[test]
fn the_source_that_a_receive_reports_counts_as_written() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut source = [-1i32];
            let buffer = source.as_mut_ptr().cast();
            if comm.rank == 0 {
                let mut byte = [0];
                ok(group(|| {
                    ok(comm.recv_any(&mut byte, 0, &mut source[0]));
                    ok(unsafe { gxclSend(buffer, 1, I32, 1, comm.raw, null_mut()) });
                }));
            } else {
                be_late();
                ok(comm.send(&[0], 0, 0));
                ok(unsafe { gxclRecv(buffer, 1, I32, 0, comm.raw, null_mut()) });
            }
            assert_eq!(source, [1]);
        });
    });
}

#[test]
fn a_scalar_that_is_read_when_the_call_runs_counts_as_read() {
    const READ_WHEN_THE_CALL_RUNS: i32 = 0;
    on_each_transport(|_| {
        processes(2, |comm| unsafe {
            let mut scalar = [1f32];
            let mut op = 0;
            ok(gxclRedOpCreatePreMulSum(&mut op, scalar.as_mut_ptr().cast(), F32, READ_WHEN_THE_CALL_RUNS, comm.raw));
            let mut values = comm.own_values(1);
            let buffer = values.as_mut_ptr().cast();
            if comm.rank == 1 {
                be_late();
                ok(comm.send_values(&[10.0], 0, 0));
            }
            ok(group(|| {
                if comm.rank == 0 {
                    ok(comm.recv_values(&mut scalar, 1, 0));
                }
                ok(gxclAllReduce(buffer, buffer, 1, F32, op, comm.raw, null_mut()));
            }));
            assert_eq!(values, [10.0 * 1.0 + 1.0 * 2.0]);
        });
    });
}

/// Rank 0's part is written by an earlier receive, and overwritten by a later one.
#[test]
fn the_parts_of_an_exchange_count_as_read() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for len in [8, 4 * MIB] {
                let pool = new_pool();
                let mut bytes = vec![0; len];
                let part = early_part(&bytes);
                let mut sends = [NO_PAYLOAD; 2];
                let mut received = [NO_PAYLOAD; 2];
                if comm.rank == 0 {
                    sends[1] = gxclPayload_t { parts: &part, nParts: 1 };
                    ok(group(|| {
                        ok(comm.recv(&mut bytes, 1, 0));
                        ok(unsafe { gxclExchange(sends.as_ptr(), received.as_mut_ptr(), pool, comm.raw) });
                        ok(comm.recv(&mut bytes, 1, 1));
                    }));
                    assert!(bytes == message(2, len));
                } else {
                    be_late();
                    ok(comm.send(&message(1, len), 0, 0));
                    let overwriting = message(2, len);
                    let send = Request::of(|| comm.send(&overwriting, 0, 1));
                    be_late();
                    ok(unsafe { gxclExchange(sends.as_ptr(), received.as_mut_ptr(), pool, comm.raw) });
                    ok(send.wait());
                    assert!(first_part(&received[0]) == message(1, len));
                }
            }
        });
    });
}

#[test]
fn the_order_holds_on_non_blocking_communicators() {
    on_each_transport(|_| {
        let comms = Comm::all_non_blocking(2);
        let mut buffers = [0, 1].map(|rank| comms[rank].own_values(LARGE_COUNT));
        for (comm, values) in comms.iter().zip(&mut buffers) {
            let result = group(|| {
                ok(comm.send_values(values, comm.next(), 0));
                ok(comm.recv_values(values, comm.next(), 0));
                ok(comm.sum(values));
            });
            assert!(matches!(result, gxclInProgress | gxclSuccess));
        }
        for comm in comms {
            ok(comm.status_after(gxclInProgress));
        }
        assert_all(&buffers.concat(), 3.0);
    });
}

/// Rank 0's receive fails, so its all-reduce on the other communicator has no input. Rank 1 must be given neither the
/// stale buffer nor the data of rank 0's next call.
#[test]
fn a_call_whose_input_never_came_gives_its_peers_no_data() {
    on_each_transport(|_| {
        let failing = Comm::all(2);
        let healthy = Comm::all(2);
        let mut stale = [1.0];
        let mut of_peer = [2.0];
        let peers_sum = Request::of(|| healthy[1].sum(&mut of_peer));
        let chain = Request::start(|| {
            ok(failing[0].recv_values(&mut stale, 1, 0));
            ok(healthy[0].sum(&mut stale));
        });
        failing[1].abort();
        fails(chain.wait(), gxclRemoteError, &["rank 1 aborted"]);
        assert_ne!(healthy[0].sum(&mut [100.0]), gxclSuccess);
        assert_ne!(peers_sum.wait(), gxclSuccess);
        assert_eq!(of_peer, [2.0]);
    });
}
