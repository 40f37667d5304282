//! Sends and receives: their matching, their order, and when a send may wait.

use crate::support::*;

/// A send of up to this many bytes need not wait for its receive.
const EAGER_LIMIT: usize = 64 * KIB;
/// These sizes lie on both sides of each point where the way of sending changes.
const SIZES: [usize; 11] =
    [0, 1, 96, 97, 4096, 32 * KIB, EAGER_LIMIT - 1, EAGER_LIMIT, EAGER_LIMIT + 1, 300_000, 3_000_001];

/// Repeats those of [`SIZES`] that are at most `largest`, without end.
fn sizes_up_to(largest: usize) -> impl Iterator<Item = usize> {
    SIZES.into_iter().filter(move |&len| len <= largest).cycle()
}

/// Receives a message, and asserts that it equals `expected`.
#[track_caller]
fn assert_receives(comm: Comm, from: usize, tag: u64, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    ok(comm.recv(&mut received, from, tag));
    assert!(received == expected, "{} bytes with tag {tag} from rank {from}", expected.len());
}

/// Sends `bytes` on rank 0, and checks their arrival on rank 1.
#[track_caller]
fn pass_from_0_to_1(comm: Comm, bytes: &[u8]) {
    if comm.rank == 0 {
        ok(comm.send(bytes, 1, 0));
    } else {
        assert_receives(comm, 0, 0, bytes);
    }
}

/// Sends `bytes` and only then receives them, on one thread. That would hang if the send waited for its receive.
#[track_caller]
fn send_then_receive(sender: Comm, receiver: Comm, tag: u64, bytes: &[u8]) {
    ok(sender.send(bytes, receiver.rank, tag));
    assert_receives(receiver, sender.rank, tag, bytes);
}

pub fn every_pair_exchanges_every_size(comm: Comm) {
    for len in SIZES {
        let message_between = |from: usize, to: usize| message(from * 100 + to, len);
        let outgoing: Vec<_> = (0..comm.ranks).map(|to| message_between(comm.rank, to)).collect();
        let mut incoming = vec![vec![0; len]; comm.ranks];
        ok(group(|| {
            for peer in 0..comm.ranks {
                ok(comm.send(&outgoing[peer], peer, 0));
                ok(comm.recv(&mut incoming[peer], peer, 0));
            }
        }));
        for (from, received) in incoming.iter().enumerate() {
            assert!(*received == message_between(from, comm.rank), "{len} bytes from rank {from}");
        }
    }
}

#[test]
fn grouped_sends_and_receives() {
    for ranks in [1, 2, 5, 9] {
        processes(ranks, every_pair_exchanges_every_size);
    }
}

#[test]
fn a_stream_of_messages_keeps_its_order() {
    processes(2, |comm| {
        for (seed, len) in sizes_up_to(300_000).take(1500).enumerate() {
            pass_from_0_to_1(comm, &message(seed, len));
        }
    });
}

#[test]
pub fn one_send_of_64_kib_never_waits_whatever_came_before() {
    isolated(|| {
        let comms = Comm::all(9);
        for (seed, len) in sizes_up_to(EAGER_LIMIT).take(300).enumerate() {
            send_then_receive(comms[0], comms[1], 5, &message(seed, len));
            if seed % 3 >= 1 {
                send_then_receive(comms[0], comms[1], 5, &message(seed, EAGER_LIMIT));
            }
            if seed % 3 == 2 {
                send_then_receive(comms[1], comms[0], 5, &message(seed, EAGER_LIMIT));
            }
        }
    });
}

/// The last send is received only after a barrier, so it must complete without its receive.
#[test]
pub fn a_small_send_that_ran_out_of_credit_goes_when_the_earlier_ones_are_received() {
    for sends in [33, 34, 64, 100] {
        processes(2, |comm| {
            let last = message(sends - 1, 8);
            if comm.rank == 1 {
                sleep_ms(100);
            }
            for seed in 0..sends - 1 {
                pass_from_0_to_1(comm, &message(seed, 8));
            }
            if comm.rank == 0 {
                ok(comm.send(&last, 1, 0));
            }
            ok(comm.barrier());
            if comm.rank == 1 {
                assert_receives(comm, 0, 0, &last);
            }
            comm.destroy();
        });
    }
}

#[test]
pub fn completed_sends_survive_an_exit_without_destroy() {
    let sent = Counter::new();
    let exited = Counter::new();
    let mut ranks = start_processes(2, |comm| {
        if comm.rank == 0 {
            // Rank 1 never receives this, so closing its socket resets the connection.
            ok(comm.send(&[1], 1, 0));
            sent.add(1);
            exited.wait_for(1);
            for seed in 0..2 {
                assert_receives(comm, 1, 0, &message(seed, EAGER_LIMIT));
            }
        } else {
            sent.wait_for(1);
            for seed in 0..2 {
                ok(comm.send(&message(seed, EAGER_LIMIT), 0, 0));
            }
            unsafe { libc::exit(0) };
        }
    });
    ranks.remove(1).join();
    exited.add(1);
    ranks.remove(0).join();
}

#[test]
fn no_position_in_a_shared_memory_ring_keeps_a_small_send_from_going() {
    isolated(|| {
        for ranks in [2, 9] {
            let comms = Comm::all(ranks);
            for seed in 0..9000 {
                let len = if seed % 2 == 0 { 192 } else { EAGER_LIMIT };
                send_then_receive(comms[0], comms[1], 0, &message(seed, len));
            }
        }
    });
}

#[test]
pub fn an_unreceived_send_does_not_hold_up_a_collective_and_outlives_its_sender() {
    let destroyed = Counter::new();
    processes(2, |comm| {
        let bytes = message(1, EAGER_LIMIT);
        if comm.rank == 0 {
            ok(comm.send(&bytes, 1, 0));
            comm.assert_sums(100_000);
            comm.destroy();
            destroyed.add(1);
        } else {
            comm.assert_sums(100_000);
            destroyed.wait_for(1);
            sleep_ms(20);
            assert_receives(comm, 0, 0, &bytes);
        }
    });
}

/// Rank 0 sends two messages with each tag. Rank 1 takes the tags in reverse order, and each tag's two in order.
pub fn tags_match_out_of_order(comm: Comm) {
    let sizes = SIZES.into_iter().cycle().take(60);
    let messages: Vec<_> = sizes.enumerate().map(|(seed, len)| message(seed, len)).collect();
    let tag_of_pair = |pair: usize| u64::MAX - pair as u64;
    if comm.rank == 0 {
        ok(group(|| {
            for (index, bytes) in messages.iter().enumerate() {
                ok(comm.send(bytes, 1, tag_of_pair(index / 2)));
            }
        }));
        return;
    }
    for (pair, both) in messages.chunks(2).enumerate().rev() {
        for bytes in both {
            assert_receives(comm, 0, tag_of_pair(pair), bytes);
        }
    }
}

#[test]
fn tags() {
    processes(2, tags_match_out_of_order);
}

pub fn any_source_takes_each_senders_messages_in_order(comm: Comm) {
    const MESSAGES_PER_SENDER: usize = 40;
    for (tag, len) in [(1, 10), (2, 200_000)] {
        let nth_message = |sender: usize, index: usize| message(sender * 100 + index, len);
        if comm.rank > 0 {
            for index in 0..MESSAGES_PER_SENDER {
                ok(comm.send(&nth_message(comm.rank, index), 0, tag));
            }
            continue;
        }
        let mut received_from = vec![0; comm.ranks];
        let mut bytes = vec![0; len];
        for _ in 0..MESSAGES_PER_SENDER * (comm.ranks - 1) {
            let mut source = -1;
            ok(comm.recv_any(&mut bytes, tag, &mut source));
            let sender = source as usize;
            assert!(bytes == nth_message(sender, received_from[sender]));
            received_from[sender] += 1;
        }
    }
}

#[test]
fn any_source() {
    processes(4, any_source_takes_each_senders_messages_in_order);
}

#[test]
fn a_send_to_oneself_needs_its_receive_in_the_group() {
    processes(2, |comm| {
        let mut first = [0; 3];
        let mut second = [0; 3];
        let mut source = -1;
        fails(comm.send(b"abc", comm.rank, 0), gxclInvalidUsage, &["same group"]);
        fails(comm.recv(&mut first, comm.rank, 0), gxclInvalidUsage, &["same group"]);
        let with_unequal_sizes = group(|| {
            ok(comm.send(b"ab", comm.rank, 0));
            ok(comm.recv(&mut first, comm.rank, 0));
        });
        fails(with_unequal_sizes, gxclInvalidUsage, &["2 bytes", "3 bytes"]);
        ok(group(|| {
            ok(comm.recv(&mut first, comm.rank, 2));
            ok(comm.send(b"one", comm.rank, 1));
            ok(comm.send(b"two", comm.rank, 2));
            ok(comm.recv_any(&mut second, 1, &mut source));
        }));
        assert_eq!(&first, b"two");
        assert_eq!(&second, b"one");
        assert_eq!(source as usize, comm.rank);
    });
}

#[test]
fn sends_and_receives_agree_on_bytes_not_types() {
    processes(2, |comm| {
        let mut value = [comm.rank as i32 + 7];
        let buffer = value.as_mut_ptr().cast();
        if comm.rank == 0 {
            ok(unsafe { gxclSend(buffer, 4, U8, 1, comm.raw, null_mut()) });
        } else {
            ok(unsafe { gxclRecv(buffer, 1, I32, 0, comm.raw, null_mut()) });
        }
        assert_eq!(value, [7]);
    });
}

#[test]
fn a_size_mismatch_fails_both_sides_and_writes_nothing() {
    for len in [10, 100_000] {
        processes(2, |comm| {
            let mut received = vec![0; len - 1];
            let mut result =
                if comm.rank == 0 { comm.send(&vec![1; len], 1, 0) } else { comm.recv(&mut received, 0, 0) };
            if comm.rank == 0 && result == gxclSuccess {
                // A send that did not wait for its receive learns of the mismatch afterwards.
                result = comm.status_after(gxclSuccess);
            }
            let send = format!("Send({len} bytes");
            let recv = format!("Recv({} bytes", len - 1);
            fails(result, gxclInvalidUsage, &[&send, &recv, "rank 0", "rank 1"]);
            assert_all(&received, 0);
        });
    }
}
