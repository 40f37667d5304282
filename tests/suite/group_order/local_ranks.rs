//! One thread drives several ranks in one group. Calls that match each other count as one.

use crate::support::*;

/// Runs a test with all ranks of a communicator in this thread, with a small and a large count, on each transport.
fn with_local_ranks(ranks: usize, test: impl Fn(&[Comm], usize)) {
    on_each_transport(|_| {
        let comms = Comm::all(ranks);
        for count in [1, LARGE_COUNT] {
            test(&comms, count);
        }
    });
}

/// The calls are listed rank by rank, so rank 0's whole chain comes before any call that it needs.
#[test]
fn each_ranks_chain_keeps_its_order() {
    with_local_ranks(3, |comms, count| {
        let mut values: Vec<_> = comms.iter().map(|comm| comm.own_values(count)).collect();
        let mut received = vec![vec![0.0; count]; 3];
        ok(group(|| {
            for comm in comms {
                ok(comm.sum(&mut values[comm.rank]));
                ok(comm.send_values(&values[comm.rank], comm.next(), 0));
                ok(comm.recv_values(&mut received[comm.rank], comm.previous(), 0));
                ok(comm.sum(&mut received[comm.rank]));
            }
        }));
        assert_all(&values.concat(), 6.0);
        assert_all(&received.concat(), 18.0);
    });
}

#[test]
fn two_local_ranks_swap_their_buffers() {
    with_local_ranks(2, |comms, count| {
        let mut buffers = [0, 1].map(|rank| message(rank, 4 * count));
        ok(group(|| {
            for (comm, bytes) in comms.iter().zip(&mut buffers) {
                ok(comm.send(bytes, comm.next(), 0));
                ok(comm.recv(bytes, comm.next(), 0));
            }
        }));
        assert!(buffers == [1, 0].map(|rank| message(rank, 4 * count)));
    });
}

#[test]
fn a_call_of_one_rank_waits_for_a_call_of_another_that_writes_its_input() {
    with_local_ranks(3, |comms, count| {
        let first = message(0, 4 * count);
        let mut second = vec![0; 4 * count];
        let mut third = vec![0; 4 * count];
        ok(group(|| {
            ok(comms[1].recv(&mut second, 0, 0));
            ok(comms[2].send(&second, 0, 0));
            ok(comms[0].recv(&mut third, 2, 0));
            ok(comms[0].send(&first, 1, 0));
        }));
        assert!(third == first);
    });
}

#[test]
fn the_local_ranks_of_an_all_reduce_may_share_their_input() {
    with_local_ranks(3, |comms, count| {
        let mut input = vec![0.0; count];
        let earlier = vec![2.0; count];
        let later = vec![50.0; count];
        let mut outputs = vec![vec![0.0; count]; 3];
        ok(group(|| {
            ok(comms[0].recv_values(&mut input, 1, 0));
            for (comm, output) in comms.iter().zip(&mut outputs) {
                ok(comm.sum_into(&input, output));
            }
            ok(comms[2].recv_values(&mut input, 1, 0));
            ok(comms[1].send_values(&later, 2, 0));
            ok(comms[1].send_values(&earlier, 0, 0));
        }));
        assert_all(&outputs.concat(), 6.0);
        assert_all(&input, 50.0);
    });
}

/// All ranks write the same bytes to the shared buffer. A send of that buffer must wait for all of them.
#[test]
fn the_local_ranks_of_an_all_gather_may_share_their_output() {
    with_local_ranks(3, |comms, count| {
        let inputs = [0, 1, 2].map(|rank| message(rank, count));
        let mut shared = vec![0u8; 3 * count];
        let mut copy = vec![0; 3 * count];
        ok(group(|| {
            for (comm, input) in comms.iter().zip(&inputs) {
                let output = shared.as_mut_ptr().cast();
                ok(unsafe { gxclAllGather(input.as_ptr().cast(), output, count, U8, comm.raw, null_mut()) });
            }
            ok(comms[0].send(&shared, 1, 0));
            ok(comms[1].recv(&mut copy, 0, 0));
        }));
        assert!(shared == inputs.concat() && copy == shared);
    });
}

#[test]
fn the_local_ranks_of_a_broadcast_may_share_one_buffer() {
    with_local_ranks(3, |comms, count| {
        for root in 0..3 {
            let mut shared = message(root, 4 * count);
            ok(group(|| {
                for comm in comms {
                    ok(comm.broadcast(&mut shared, root));
                }
            }));
            assert!(shared == message(root, 4 * count));
        }
    });
}

/// The two calls of rank 0 come before either call of rank 1, so only their position on the communicator pairs them.
#[test]
fn two_collectives_on_a_shared_buffer_are_paired_by_their_position() {
    with_local_ranks(2, |comms, count| {
        let inputs = [message(0, count), message(1, count)];
        let mut shared = [vec![0u8; count], vec![0u8; count]];
        ok(group(|| {
            for comm in comms {
                for (input, output) in inputs.iter().zip(&mut shared) {
                    let output = output.as_mut_ptr().cast();
                    ok(unsafe { gxclBroadcast(input.as_ptr().cast(), output, count, U8, 1, comm.raw, null_mut()) });
                }
            }
        }));
        assert!(shared == inputs);
    });
}

#[test]
fn a_send_to_oneself_and_its_receive_may_share_a_buffer_in_either_order() {
    with_local_ranks(1, |comms, count| {
        let comm = comms[0];
        let mut bytes = message(0, 4 * count);
        ok(group(|| {
            ok(comm.send(&bytes, 0, 0));
            ok(comm.recv(&mut bytes, 0, 0));
        }));
        ok(group(|| {
            ok(comm.recv(&mut bytes, 0, 0));
            ok(comm.send(&bytes, 0, 0));
        }));
        assert!(bytes == message(0, 4 * count));

        // Buffers that overlap in part are copied as by memmove.
        ok(group(|| {
            ok(comm.recv(&mut bytes[1..], 0, 0));
            ok(comm.send(&bytes[..4 * count - 1], 0, 0));
        }));
        assert!(bytes[1..] == message(0, 4 * count - 1));
    });
}

#[test]
fn a_send_to_another_local_rank_and_its_receive_may_share_a_buffer_in_either_order() {
    with_local_ranks(2, |comms, count| {
        let mut bytes = message(0, 4 * count);
        ok(group(|| {
            ok(comms[0].send(&bytes, 1, 0));
            ok(comms[1].recv(&mut bytes, 0, 0));
        }));
        ok(group(|| {
            ok(comms[1].recv(&mut bytes, 0, 0));
            ok(comms[0].send(&bytes, 1, 0));
        }));
        assert!(bytes == message(0, 4 * count));
    });
}

/// The receive is listed first, but nothing else touches its buffer, so the copy can wait for the all-reduce.
#[test]
fn a_send_to_oneself_waits_for_a_call_between_its_receive_and_itself() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for count in [1, LARGE_COUNT] {
                let mut values = comm.own_values(count);
                let mut copy = vec![0.0; count];
                ok(group(|| {
                    ok(comm.recv_values(&mut copy, comm.rank, 0));
                    ok(comm.sum(&mut values));
                    ok(comm.send_values(&values, comm.rank, 0));
                }));
                assert_all(&copy, 3.0);

                // The other way round, the copy must be made before the all-reduce overwrites its source.
                ok(group(|| {
                    ok(comm.send_values(&values, comm.rank, 0));
                    ok(comm.sum(&mut values));
                    ok(comm.recv_values(&mut copy, comm.rank, 0));
                }));
                assert_all(&values, 6.0);
                assert_all(&copy, 3.0);
            }
        });
    });
}

#[test]
fn a_rank_swaps_two_buffers_by_sending_both_to_itself() {
    with_local_ranks(1, |comms, count| {
        let comm = comms[0];
        let mut first = message(1, 4 * count);
        let mut second = message(2, 4 * count);
        ok(group(|| {
            ok(comm.send(&first, 0, 1));
            ok(comm.send(&second, 0, 2));
            ok(comm.recv(&mut second, 0, 1));
            ok(comm.recv(&mut first, 0, 2));
        }));
        assert!(first == message(2, 4 * count) && second == message(1, 4 * count));
    });
}
