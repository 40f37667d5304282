//! Ranks whose calls disagree all get the error promptly, and ranks that are only late get none.

use super::stopwatch::promptly;
use crate::mismatches::{MISMATCHES, Mismatch, TWO_SHOT_COUNT, WAYS_TO_LEARN, WayToLearn};
use crate::support::*;

fn check_mismatch(comm: Comm, mismatch: &Mismatch, learn: WayToLearn) {
    const MARGIN: usize = 8;
    let own_value = comm.own_value();
    let mut values = vec![own_value; TWO_SHOT_COUNT + 2 * MARGIN];
    let result = promptly(|| mismatch.make(comm, &mut values[MARGIN..], learn));
    fails(result, gxclInvalidUsage, &mismatch.words);
    let buffer_end = MARGIN + mismatch.call_of(comm).count();
    assert_all(&values[..MARGIN], own_value);
    assert_all(&values[buffer_end..], own_value);
}

/// This includes mismatches in which the two calls choose different algorithms, and those that no frame shows.
#[test]
#[ignore = "timed tier"]
fn every_rank_learns_of_every_mismatch_and_nothing_is_written_outside_the_buffer() {
    on_each_transport(|_| {
        for mismatch in &MISMATCHES {
            for ranks in [2, 3, 4] {
                for learn in WAYS_TO_LEARN {
                    processes(ranks, |comm| check_mismatch(comm, mismatch, learn));
                }
            }
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn a_send_and_a_receive_of_different_sizes_fail_on_both_ranks() {
    on_each_transport(|_| {
        for sent_bytes in [8, 100_000] {
            processes(2, |comm| {
                let mut bytes = [7; 16];
                let result = promptly(|| {
                    if comm.rank == 1 {
                        return comm.recv(&mut bytes[..4], 0, 0);
                    }
                    // A small send succeeds, and only the status shows the mismatch.
                    let _ = comm.send(&vec![0; sent_bytes], 1, 0);
                    comm.status_after(gxclSuccess)
                });
                fails(result, gxclInvalidUsage, &[&format!("Send({sent_bytes} bytes"), "Recv(4 bytes"]);
                assert_eq!(bytes, [7; 16]);
            });
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn senders_that_come_late_and_go_on_at_once_are_not_out_of_step() {
    const RANKS: usize = 12;
    processes(RANKS, |comm| {
        let input = [0u8];
        let mut output = [0u8; RANKS];
        for round in 0..40 {
            if comm.rank != 0 {
                let random_byte = message(round, RANKS)[comm.rank];
                sleep_ms(40 + u64::from(random_byte) / 4);
            }
            ok(unsafe {
                gxclGather(input.as_ptr().cast(), output.as_mut_ptr().cast(), 1, U8, 0, comm.raw, null_mut())
            });
            ok(comm.barrier());
        }
    });
}
