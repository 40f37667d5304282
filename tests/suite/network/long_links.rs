//! Links with a delay, on which a receiver grants a window and the ranks learn the latency.

use super::helpers::{check_communication, on_long_links, rendezvous_on_host_0};
use crate::support::*;
use crate::{conformance, transfers};

/// Makes rank 1 grant its window to rank 0, and rank 0 see that.
fn open_window(comm: Comm) {
    for (from, to) in [(0, 1), (1, 0)] {
        ok(comm.transfer(&mut [0], from, to));
    }
}

#[test]
#[ignore = "network tier"]
fn calls_of_every_size_are_right_while_the_parameters_change() {
    on_long_links(3, 300, |network| {
        network.job(&[0, 1, 1, 2, 0], rendezvous_on_host_0, |comm| {
            conformance::check_every_size(comm, 400_000);
            check_communication(comm);
            transfers::any_source_takes_each_senders_messages_in_order(comm);
        });
    });
}

#[test]
#[ignore = "network tier"]
fn sends_that_fit_the_window_do_not_wait_for_their_receives_and_outlive_their_sender() {
    let small_messages = (0..500).map(|seed| message(seed, 64));
    let messages: Vec<_> =
        small_messages.chain([300_000, 100, 256 * KIB, 70_000].map(|len| message(len, len))).collect();
    on_long_links(2, 1000, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            open_window(comm);
            if comm.rank == 0 {
                for (tag, bytes) in messages.iter().enumerate() {
                    ok(comm.send(bytes, 1, tag as u64));
                }
            }
            ok(comm.barrier());
            if comm.rank == 1 {
                sleep_ms(100);
                // The last message comes first, so that all the others wait on the heap.
                for (tag, bytes) in messages.iter().enumerate().rev() {
                    let mut received = vec![0; bytes.len()];
                    ok(comm.recv(&mut received, 0, tag as u64));
                    assert!(received == *bytes, "{tag}");
                }
            }
        });
    });
}

#[test]
#[ignore = "network tier"]
fn sends_that_were_announced_before_the_window_opened_use_it() {
    let small_messages = (0..300).map(|seed| message(seed, seed % 65));
    let messages: Vec<_> = small_messages.chain([message(0, 300_000)]).collect();
    on_long_links(2, 1000, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            const LAST: u64 = 1;
            if comm.rank == 0 {
                ok(group(|| messages.iter().for_each(|bytes| ok(comm.send(bytes, 1, 0)))));
                return ok(comm.send(&[0], 1, LAST));
            }
            // This can arrive only if the group has completed without its receives.
            ok(comm.recv(&mut [0], 0, LAST));
            for bytes in &messages {
                let mut received = vec![0; bytes.len()];
                ok(comm.recv(&mut received, 0, 0));
                assert!(received == *bytes, "{} bytes", bytes.len());
            }
        });
    });
}

#[test]
#[ignore = "network tier"]
fn a_large_send_to_a_rank_that_has_gone_fails_although_it_fits_the_window() {
    on_long_links(2, 1000, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            open_window(comm);
            if comm.rank == 0 {
                sleep_ms(1000);
                fails(comm.send(&message(0, 128 * KIB), 1, 0), gxclRemoteError, &["rank 1"]);
            }
        });
    });
}

#[test]
#[ignore = "network tier"]
fn messages_beyond_the_window_arrive_whole_in_any_order() {
    const LENGTHS: [usize; 6] = [40 * MIB + 1, 5, 3 * MIB, 64 * KIB + 1, 9 * MIB, 64 * KIB];
    on_long_links(2, 200, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            open_window(comm);
            let messages = LENGTHS.map(|len| message(len, len));
            for first in 0..LENGTHS.len() {
                if comm.rank == 0 {
                    ok(group(|| messages.iter().for_each(|bytes| ok(comm.send(bytes, 1, bytes.len() as u64)))));
                    continue;
                }
                for bytes in messages.iter().cycle().skip(first).take(LENGTHS.len()) {
                    let mut received = vec![0; bytes.len()];
                    ok(comm.recv(&mut received, 0, bytes.len() as u64));
                    assert!(received == *bytes, "{} bytes", bytes.len());
                }
            }
        });
    });
}

#[test]
#[ignore = "network tier"]
fn ranks_that_both_send_more_than_the_window_first_are_told_of_their_deadlock() {
    on_long_links(2, 1000, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            open_window(comm);
            let bytes = message(0, MIB);
            fails(repeat_until_failure(|| comm.send(&bytes, comm.next(), 0)), gxclInvalidUsage, &["rank 0", "rank 1"]);
        });
    });
}

#[test]
#[ignore = "network tier"]
fn the_log_shows_an_algorithm_that_suits_the_latency() {
    for (delay_micros, algorithm) in [(0, "two-shot"), (20_000, "one-shot")] {
        let log = log_of(&[("GXCL_DEBUG", "INFO")], || {
            on_long_links(3, delay_micros, |network| {
                network.job(&[0, 1, 2], rendezvous_on_host_0, |comm| comm.assert_sums(100_000));
            });
        });
        let choice = format!("runs AllReduce(count 100000, float32, sum) with the algorithm \"{algorithm}\"");
        assert_eq!(log.matches(&choice).count(), 3, "{log}");
    }
}
