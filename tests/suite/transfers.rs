//! Send and receive.

use crate::support::*;

const SIZES: [usize; 11] = [0, 1, 96, 97, 4096, 32 << 10, (64 << 10) - 1, 64 << 10, (64 << 10) + 1, 300_000, 3_000_001];

fn expect(comm: Comm, from: usize, tag: u64, seed: usize, len: usize) {
    let mut got = vec![0; len];
    ok(comm.recv(&mut got, from, tag));
    assert!(got == message(seed, len), "{len} bytes with tag {tag} from rank {from}");
}

pub fn every_pair_exchanges_every_size(comm: Comm) {
    for len in SIZES {
        let outgoing: Vec<_> = (0..comm.ranks).map(|to| message(comm.rank * 100 + to, len)).collect();
        let mut incoming = vec![vec![0; len]; comm.ranks];
        ok(group(|| {
            for peer in 0..comm.ranks {
                ok(comm.send(&outgoing[peer], peer, 0));
                ok(comm.recv(&mut incoming[peer], peer, 0));
            }
        }));
        assert!((0..comm.ranks).all(|from| incoming[from] == message(from * 100 + comm.rank, len)), "{len}");
    }
}

#[test]
fn grouped_exchanges() {
    [1, 2, 5, 9].into_iter().for_each(|ranks| processes(ranks, every_pair_exchanges_every_size));
}

#[test]
fn a_stream_of_messages_keeps_its_order() {
    processes(2, |comm| {
        for (seed, len) in SIZES[..10].iter().cycle().take(1500).enumerate() {
            if comm.rank == 0 { ok(comm.send(&message(seed, *len), 1, 0)) } else { expect(comm, 0, 0, seed, *len) }
        }
    });
}

#[test]
pub fn one_send_of_64_kib_never_waits_whatever_came_before() {
    // On one thread, a send that waited would hang.
    isolated(|| {
        let comms = Comm::all(9);
        for (seed, len) in SIZES[..8].iter().cycle().take(300).enumerate() {
            for (len, from, to) in [(*len, 0, 1), (64 << 10, 0, 1), (64 << 10, 1, 0)].into_iter().take(1 + seed % 3) {
                ok(comms[from].send(&message(seed, len), to, 5));
                expect(comms[to], from, 5, seed, len);
            }
        }
    });
}

#[test]
pub fn a_small_send_that_ran_out_of_credit_goes_when_the_earlier_ones_are_received() {
    for sends in [33, 34, 64, 100] {
        processes(2, |comm| {
            let step = |seed| {
                if comm.rank == 0 { ok(comm.send(&message(seed, 8), 1, 0)) } else { expect(comm, 0, 0, seed, 8) }
            };
            sleep_ms(100 * comm.rank as u64);
            (0..sends - comm.rank).for_each(step);
            ok(comm.barrier());
            (sends - comm.rank..sends).for_each(step);
            comm.destroy();
        });
    }
}

#[test]
pub fn completed_sends_survive_an_exit_without_destroy() {
    let (sent, ended) = (Counter::new(), Counter::new());
    let mut ranks = start_processes(2, |comm| {
        if comm.rank == 0 {
            // Rank 1 never receives this, so closing its socket resets the connection.
            ok(comm.send(&[1], 1, 0));
            sent.add(1);
            ended.wait_for(1);
            return (0..2).for_each(|seed| expect(comm, 1, 0, seed, 64 << 10));
        }
        sent.wait_for(1);
        (0..2).for_each(|seed| ok(comm.send(&message(seed, 64 << 10), 0, 0)));
        unsafe { libc::exit(0) };
    });
    ranks.remove(1).join();
    ended.add(1);
    ranks.remove(0).join();
}

#[test]
fn no_position_in_a_lane_keeps_a_small_send_from_going() {
    isolated(|| {
        for ranks in [2, 9] {
            let comms = Comm::all(ranks);
            for (seed, len) in [192, 64 << 10].into_iter().cycle().take(9000).enumerate() {
                ok(comms[0].send(&message(seed, len), 1, 0));
                expect(comms[1], 0, 0, seed, len);
            }
        }
    });
}

#[test]
pub fn an_unreceived_send_does_not_hold_up_a_collective_and_outlives_its_sender() {
    let gone = Counter::new();
    processes(2, |comm| {
        if comm.rank == 0 {
            ok(comm.send(&message(1, 64 << 10), 1, 0));
            comm.assert_sums(100_000);
            comm.destroy();
            return gone.add(1);
        }
        comm.assert_sums(100_000);
        gone.wait_for(1);
        sleep_ms(20);
        expect(comm, 0, 0, 1, 64 << 10);
    });
}

pub fn tags_match_out_of_order(comm: Comm) {
    let messages: Vec<_> = SIZES.iter().cycle().take(60).enumerate().map(|(seed, &len)| message(seed, len)).collect();
    let tag = |seed: usize| u64::MAX - seed as u64 / 2;
    if comm.rank == 0 {
        return ok(group(|| messages.iter().enumerate().for_each(|(seed, bytes)| ok(comm.send(bytes, 1, tag(seed))))));
    }
    // Tags backwards, and the two messages of each tag in order.
    for seed in (0..60).rev().map(|seed| seed ^ 1) {
        expect(comm, 0, tag(seed), seed, messages[seed].len());
    }
}

#[test]
fn tags() {
    processes(2, tags_match_out_of_order);
}

pub fn any_source_takes_each_senders_messages_in_order(comm: Comm) {
    for (tag, len) in [(1, 10), (2, 200_000)] {
        if comm.rank > 0 {
            (0..40).for_each(|turn| ok(comm.send(&message(comm.rank * 100 + turn, len), 0, tag)));
            continue;
        }
        let (mut turns, mut got, mut source) = (vec![0; comm.ranks], vec![0; len], -1);
        for _ in 0..40 * (comm.ranks - 1) {
            ok(comm.recv_any(&mut got, tag, &mut source));
            assert!(got == message(source as usize * 100 + turns[source as usize], len));
            turns[source as usize] += 1;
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
        let (mut first, mut second, mut source) = ([0; 3], [0; 3], -1);
        fails(comm.send(b"abc", comm.rank, 0), gxclInvalidUsage, &["same group"]);
        fails(comm.recv(&mut first, comm.rank, 0), gxclInvalidUsage, &["same group"]);
        let unequal = group(|| (ok(comm.send(b"ab", comm.rank, 0)), ok(comm.recv(&mut first, comm.rank, 0))).1);
        fails(unequal, gxclInvalidUsage, &["2 bytes", "3 bytes"]);
        ok(group(|| {
            ok(comm.recv(&mut first, comm.rank, 2));
            ok(comm.send(b"one", comm.rank, 1));
            ok(comm.send(b"two", comm.rank, 2));
            ok(comm.recv_any(&mut second, 1, &mut source));
        }));
        assert_eq!((&first, &second, source as usize), (b"two", b"one", comm.rank));
    });
}

#[test]
fn sends_and_receives_agree_on_bytes_not_types() {
    processes(2, |comm| {
        let mut value = [comm.rank as i32 + 7];
        let buffer = value.as_mut_ptr().cast();
        ok(unsafe {
            if comm.rank == 0 {
                gxclSend(buffer, 4, U8, 1, comm.raw, null_mut())
            } else {
                gxclRecv(buffer, 1, I32, 0, comm.raw, null_mut())
            }
        });
        assert_eq!(value, [7]);
    });
}

#[test]
fn a_size_mismatch_fails_both_sides_and_writes_nothing() {
    for len in [10, 100_000] {
        processes(2, |comm| {
            let (words, mut got) = ([format!("Send({len} bytes"), format!("Recv({} bytes", len - 1)], vec![0; len - 1]);
            let result = match if comm.rank == 0 { comm.send(&vec![1; len], 1, 0) } else { comm.recv(&mut got, 0, 0) } {
                gxclSuccess if comm.rank == 0 => comm.status_after(gxclSuccess),
                result => result,
            };
            fails(result, gxclInvalidUsage, &[&words[0], &words[1], "rank 0", "rank 1"]);
            assert!(got.iter().all(|&byte| byte == 0));
        });
    }
}
