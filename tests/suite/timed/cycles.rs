//! Ranks that wait for each other in a cycle get invalid usage promptly, and waits that will end raise no false alarm.

use super::stopwatch::promptly;
use crate::support::*;

/// Asserts that `call` fails promptly on every rank, with a message that has the word "cycle" and all of `words`.
pub fn fails_in_a_cycle(ranks: usize, words: &[&str], call: impl Fn(Comm) -> gxclResult_t) {
    let words = [words, &["cycle"]].concat();
    on_each_transport(|_| {
        processes(ranks, |comm| {
            ok(comm.barrier());
            fails(promptly(|| call(comm)), gxclInvalidUsage, &words);
        })
    });
}

#[test]
#[ignore = "timed tier"]
fn both_receive_first() {
    let words = ["Recv(1 bytes from rank 1", "Recv(1 bytes from rank 0"];
    fails_in_a_cycle(2, &words, |comm| comm.recv(&mut [0], comm.next(), 0));
}

#[test]
#[ignore = "timed tier"]
fn both_send_first() {
    let words = ["Send(100000 bytes to rank 1", "Send(100000 bytes to rank 0"];
    fails_in_a_cycle(2, &words, |comm| comm.send(&[0; 100_000], comm.next(), 0));
}

#[test]
#[ignore = "timed tier"]
fn the_tags_differ() {
    fails_in_a_cycle(2, &["tag 1", "tag 2"], |comm| match comm.rank {
        0 => comm.send(&[0; 100_000], 1, 1),
        _ => comm.recv(&mut [0; 100_000], 0, 2),
    });
}

#[test]
#[ignore = "timed tier"]
fn one_receives_from_a_rank_that_is_in_a_barrier() {
    for ranks in [2, 5] {
        fails_in_a_cycle(ranks, &["Barrier", "rank 1 is in Recv"], |comm| match comm.rank {
            1 => comm.recv(&mut [0], 0, 0),
            _ => comm.barrier(),
        });
    }
}

#[test]
#[ignore = "timed tier"]
fn a_rank_that_waits_for_any_source_does_not_hide_a_cycle() {
    fails_in_a_cycle(3, &["Barrier", "rank 2 is in Recv"], |comm| match comm.rank {
        0 => comm.barrier(),
        1 => comm.recv_any(&mut [0], 0, &mut 0),
        _ => comm.recv(&mut [0], 0, 0),
    });
}

#[test]
#[ignore = "timed tier"]
fn more_sends_than_a_link_holds_to_a_rank_in_a_barrier() {
    fails_in_a_cycle(2, &["Barrier", "Send(8 bytes"], |comm| {
        if comm.rank == 1 {
            return comm.barrier();
        }
        group(|| {
            for _ in 0..70 {
                ok(comm.send(&[0; 8], 1, 0));
            }
        })
    });
}

#[test]
#[ignore = "timed tier"]
fn a_ring_of_receives() {
    fails_in_a_cycle(12, &["12 ranks"], |comm| comm.recv(&mut [0], (comm.rank + 5) % 12, 0));
}

#[test]
#[ignore = "timed tier"]
fn a_root_that_runs_ahead_of_a_late_rank_is_in_no_cycle() {
    on_each_transport(|_| {
        processes(3, |comm| {
            let mut bytes = [0; 4096];
            let mut byte = [0];
            if comm.rank == 2 {
                sleep_ms(500);
            }
            ok(group(|| {
                ok(comm.broadcast(&mut bytes, 0));
                if comm.rank == 1 {
                    ok(comm.recv(&mut byte, 0, 0));
                }
            }));
            for _ in 0..4 {
                ok(comm.broadcast(&mut bytes, 0));
            }
            if comm.rank == 0 {
                ok(comm.send(&byte, 1, 0));
            }
        })
    });
}

#[test]
#[ignore = "timed tier"]
fn a_receive_from_any_source_and_a_group_that_will_get_there_are_no_cycle() {
    on_each_transport(|_| {
        processes(3, |comm| {
            let mut byte = [0];
            // Ranks 0 and 1 could seem to wait for each other, but the late rank 2 will end rank 0's wait.
            match comm.rank {
                0 => {
                    ok(comm.recv_any(&mut byte, 0, &mut 0));
                    ok(comm.send(&byte, 1, 0));
                }
                1 => ok(comm.recv(&mut byte, 0, 0)),
                _ => {
                    sleep_ms(600);
                    ok(comm.send(&byte, 0, 0));
                }
            }
            // Rank 1 waits for rank 0's send, which follows a collective that is second in rank 1's own group.
            let two_barriers = || {
                ok(comm.barrier());
                ok(comm.barrier());
            };
            match comm.rank {
                0 => {
                    two_barriers();
                    ok(comm.send(&byte, 1, 0));
                }
                1 => ok(group(|| {
                    two_barriers();
                    ok(comm.recv(&mut byte, 0, 0));
                })),
                _ => {
                    sleep_ms(600);
                    two_barriers();
                }
            }
        })
    });
}
