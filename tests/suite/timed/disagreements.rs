//! Mismatches and cycles.

use super::taking;
use crate::failures::MISMATCHES;
use crate::support::*;

fn promptly(call: impl FnOnce() -> gxclResult_t) -> gxclResult_t {
    taking(Duration::ZERO, call)
}

fn fails_in_a_cycle(ranks: usize, words: &[&str], call: impl Fn(Comm) -> gxclResult_t) {
    on_each_transport(|_| {
        processes(ranks, |comm| {
            ok(comm.barrier());
            fails(promptly(|| call(comm)), gxclInvalidUsage, &[words, &["cycle"]].concat());
        })
    });
}

timed_tests! {
    /// Also where the two calls choose different algorithms, and where no packet shows the difference.
    fn every_rank_learns_of_every_mismatch_and_nothing_is_written_outside_the_buffer() {
        let ways_to_learn: [fn(Comm) -> gxclResult_t; 3] =
            [Comm::barrier, |comm| gxclCommFinalize(comm.raw), |comm| comm.status_after(gxclSuccess)];
        on_each_transport(|_| {
            for (usual, odd, words) in MISMATCHES {
                for (ranks, learn) in [2, 3, 4].into_iter().flat_map(|ranks| ways_to_learn.map(|learn| (ranks, learn))) {
                    processes(ranks, |comm| {
                        let (is_odd, mut values) = (comm.rank + 1 == ranks, vec![comm.rank as f32 + 1.0; 200_016]);
                        let result = promptly(|| match (if is_odd { odd } else { usual })(comm, values[8..].as_mut_ptr().cast()) {
                            gxclSuccess => learn(comm),
                            failure => failure,
                        });
                        fails(result, gxclInvalidUsage, &words);
                        let is_large = words[1] == "count 200000" && is_odd == last_error().contains("AllReduce");
                        let end = 8 + if is_large { 200_000 } else { 4 + usize::from(is_odd) };
                        assert!(values[..8].iter().chain(&values[end..]).all(|&value| value == comm.rank as f32 + 1.0));
                    });
                }
            }
        });
    }

    fn a_send_and_a_receive_of_different_sizes_fail_on_both_ranks() {
        on_each_transport(|_| {
            for sent in [8, 100_000] {
                processes(2, |comm| {
                    let mut bytes = [7; 16];
                    let result = promptly(|| match comm.rank {
                        0 => (comm.send(&vec![0; sent], 1, 0), comm.status_after(gxclSuccess)).1,
                        _ => comm.recv(&mut bytes[..4], 0, 0),
                    });
                    fails(result, gxclInvalidUsage, &[&format!("Send({sent} bytes"), "Recv(4 bytes"]);
                    assert_eq!(bytes, [7; 16]);
                });
            }
        });
    }

    fn both_receive_first() {
        let words = ["Recv(1 bytes from rank 1", "Recv(1 bytes from rank 0"];
        fails_in_a_cycle(2, &words, |comm| comm.recv(&mut [0], 1 - comm.rank, 0));
    }

    fn both_send_first() {
        let words = ["Send(100000 bytes to rank 1", "Send(100000 bytes to rank 0"];
        fails_in_a_cycle(2, &words, |comm| comm.send(&[0; 100_000], 1 - comm.rank, 0));
    }

    fn the_tags_differ() {
        fails_in_a_cycle(2, &["tag 1", "tag 2"], |comm| match comm.rank {
            0 => comm.send(&[0; 100_000], 1, 1),
            _ => comm.recv(&mut [0; 100_000], 0, 2),
        });
    }

    fn one_receives_from_a_rank_that_is_in_a_barrier() {
        for ranks in [2, 5] {
            fails_in_a_cycle(ranks, &["Barrier", "rank 1 is in Recv"], |comm| match comm.rank {
                1 => comm.recv(&mut [0], 0, 0),
                _ => comm.barrier(),
            });
        }
    }

    fn a_rank_that_waits_for_any_source_does_not_hide_a_cycle() {
        fails_in_a_cycle(3, &["Barrier", "rank 2 is in Recv"], |comm| match comm.rank {
            0 => comm.barrier(),
            1 => comm.recv_any(&mut [0], 0, &mut 0),
            _ => comm.recv(&mut [0], 0, 0),
        });
    }

    fn more_sends_than_a_lane_holds_to_a_rank_in_a_barrier() {
        fails_in_a_cycle(2, &["Barrier", "Send(8 bytes"], |comm| match comm.rank {
            0 => group(|| (0..70).for_each(|_| ok(comm.send(&[0; 8], 1, 0)))),
            _ => comm.barrier(),
        });
    }

    fn a_root_that_runs_ahead_of_a_late_rank_is_in_no_cycle() {
        on_each_transport(|_| {
            processes(3, |comm| {
                let (mut bytes, mut byte) = ([0; 4096], [0]);
                sleep_ms(if comm.rank == 2 { 500 } else { 0 });
                ok(group(|| {
                    ok(comm.broadcast(&mut bytes, 0));
                    (comm.rank == 1).then(|| ok(comm.recv(&mut byte, 0, 0)));
                }));
                (0..4).for_each(|_| ok(comm.broadcast(&mut bytes, 0)));
                (comm.rank == 0).then(|| ok(comm.send(&byte, 1, 0)));
            })
        });
    }

    fn senders_that_come_late_and_go_on_at_once_are_not_out_of_step() {
        processes(12, |comm| {
            for turn in 0..40 {
                sleep_ms(if comm.rank == 0 { 0 } else { 40 + u64::from(message(turn, 12)[comm.rank]) / 4 });
                ok(unsafe { gxclGather([0u8].as_ptr().cast(), [0u8; 12].as_mut_ptr().cast(), 1, U8, 0, comm.raw, null_mut()) });
                ok(comm.barrier());
            }
        });
    }

    fn a_ring_of_receives() {
        fails_in_a_cycle(12, &["12 ranks"], |comm| comm.recv(&mut [0], (comm.rank + 5) % 12, 0));
    }

    fn a_receive_from_any_source_and_a_group_that_will_get_there_are_no_cycle() {
        on_each_transport(|_| {
            processes(3, |comm| {
                let be_late = || sleep_ms(if comm.rank == 2 { 600 } else { 0 });
                be_late();
                match comm.rank {
                    0 => (ok(comm.recv_any(&mut [0], 0, &mut 0)), ok(comm.send(&[0], 1, 0))).1,
                    1 => ok(comm.recv(&mut [0], 0, 0)),
                    _ => ok(comm.send(&[0], 0, 0)),
                }
                // Rank 1 waits for rank 0's send, which follows a collective that is second in rank 1's own group.
                be_late();
                let mut byte = [0];
                if comm.rank == 1 {
                    return ok(group(|| _ = [comm.barrier(), comm.barrier(), comm.recv(&mut byte, 0, 0)]));
                }
                (0..2).for_each(|_| ok(comm.barrier()));
                (comm.rank == 0).then(|| ok(comm.send(&byte, 1, 0)));
            })
        });
    }
}
