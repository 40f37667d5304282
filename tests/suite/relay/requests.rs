//! Requests, and the order of a group's calls, in a relay session.

use crate::support::relay::{Outcome, Session, join};
use crate::support::request::{Request, wait_all};
use crate::support::*;

#[test]
fn a_receive_that_is_outstanding_holds_up_nothing() {
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let mut byte = [9];
        let receive = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
        comm.assert_sums(9);
        assert!(!receive.is_done());
        ok(comm.barrier());
        ok(comm.send(&[comm.rank as u8], comm.next(), 0));
        receive.poll_until_done();
        ok(receive.wait());
        assert_eq!(byte, [comm.next() as u8]);
    });
}

#[test]
fn many_receives_match_sends_that_come_in_the_opposite_order() {
    const MESSAGES: usize = 20_000;
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let expected: Vec<_> = (0..MESSAGES).map(usize::to_le_bytes).collect();
        if comm.rank == 0 {
            ok(comm.barrier());
            ok(group(|| {
                for tag in (0..MESSAGES).rev() {
                    ok(comm.send(&expected[tag], 1, tag as u64));
                }
            }));
            return;
        }
        let mut received = vec![[0xff; 8]; MESSAGES];
        let mut requests = Vec::new();
        for (tag, buffer) in received.iter_mut().enumerate() {
            requests.push(Request::of(|| comm.recv(buffer, 0, tag as u64)));
        }
        ok(comm.barrier());
        wait_all(requests);
        assert!(received == expected);
    });
}

#[test]
fn calls_of_a_group_that_share_a_buffer_take_effect_in_order() {
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let own = comm.rank as u8;
        let peer = comm.next();
        let mut passed_on = [own];
        let unrelated = [10 + own];
        let mut received = [[9], [9]];
        ok(group(|| {
            ok(comm.broadcast(&mut passed_on, 1));
            // The first send waits for the broadcast, and the second must not overtake it.
            ok(comm.send(&passed_on, peer, 0));
            ok(comm.send(&unrelated, peer, 0));
            for buffer in &mut received {
                ok(comm.recv(buffer, peer, 0));
            }
        }));
        assert_eq!(received, [[1], [10 + peer as u8]]);

        let mut overwritten = [own];
        ok(group(|| {
            ok(comm.send(&unrelated, peer, 0));
            ok(comm.broadcast(&mut overwritten, 1));
            // The message may arrive first, and must still be written last.
            ok(comm.recv(&mut overwritten, peer, 0));
        }));
        assert_eq!(overwritten, [10 + peer as u8]);
    });
}

#[test]
fn a_call_that_only_waits_for_its_group_does_not_time_out() {
    let second_session = Session::new(2);
    Session::new(2).run(Outcome::Succeeded, |first| {
        let second = join(&second_session.address, first.rank, 2);
        let mut byte = [0];
        if first.rank == 0 {
            second.set_timeout_ms(1000);
            ok(group(|| {
                ok(first.recv(&mut byte, 1, 0));
                ok(second.send(&byte, 1, 0));
            }));
        } else {
            sleep_ms(2000);
            ok(first.send(&[7], 0, 0));
            ok(second.recv(&mut byte, 0, 0));
        }
        assert_eq!(byte, [7]);
        second.destroy();
    });
}

#[test]
fn a_destroy_fails_only_the_receives_whose_messages_have_not_been_sent() {
    let destroyed = Counter::new();
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let sent = message(0, 3 * MIB);
        if comm.rank == 0 {
            ok(comm.send(&sent, 1, 0));
            ok(comm.barrier());
            destroyed.wait_for(1);
            return;
        }
        let mut received = vec![0; sent.len()];
        let mut never_received = [0];
        ok(comm.barrier());
        let matched = Request::of(|| comm.recv(&mut received, 0, 0));
        let unmatched = Request::of(|| comm.recv(&mut never_received, 0, 1));
        comm.destroy();
        destroyed.add(1);
        ok(matched.wait());
        assert!(received == sent);
        fails(unmatched.wait(), gxclInvalidUsage, &["destroyed"]);
    });
}

#[test]
fn a_send_does_not_match_a_receive_that_a_destroy_has_cancelled() {
    let destroyed = Counter::new();
    Session::new(2).run(Outcome::Failed, |comm| {
        let mut byte = [0];
        if comm.rank == 1 {
            let receive = Request::of(|| comm.recv(&mut byte, 0, 0));
            comm.destroy();
            fails(receive.wait(), gxclInvalidUsage, &["destroyed"]);
            destroyed.add(1);
            return;
        }
        destroyed.wait_for(1);
        // The coordinator needs a moment to see that rank 1 has closed its connections.
        sleep_ms(500);
        fails(comm.send(&byte, 1, 0), gxclRemoteError, &["rank 1", "destroyed"]);
    });
}

/// The coordinator's reply has the rank's own block too, as it was when the request left.
#[test]
fn an_all_to_all_in_place_does_not_undo_a_later_write_to_the_own_block() {
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let mut blocks = [comm.rank as u8; 2];
        let start = blocks.as_mut_ptr().cast();
        ok(group(|| {
            ok(unsafe { gxclAlltoAll(start, start, 1, U8, comm.raw, null_mut()) });
            ok(comm.send(&[7], comm.rank, 0));
            ok(comm.recv(&mut blocks[comm.rank..=comm.rank], comm.rank, 0));
        }));
        assert_eq!(blocks, [[7, 1], [0, 7]][comm.rank]);
    });
}
