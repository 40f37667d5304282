//! A wait that runs in a cycle through two communicators is no error, since another thread could still end it. It is
//! named on stderr and in `gxcl status` within 5 s.

use crate::status::status_text;
use crate::support::*;

const NOTICE_LIMIT_MS: u64 = 5000;

fn lines_about_cycles(text: &str) -> Vec<&str> {
    text.lines().filter(|line| line.contains("cycle")).collect()
}

#[track_caller]
fn assert_names_the_cycle(text: &str) {
    let names_both_ranks = |line: &&str| line.contains("rank 0") && line.contains("rank 1");
    assert!(lines_about_cycles(text).iter().any(names_both_ranks), "no line names the cycle in:\n{text}");
}

/// Each of two ranks blocks in `wait` on a different communicator. After the time limit, a second thread of rank 0 makes
/// the call `release` on the communicator that rank 1 waits on, and rank 1 then releases rank 0.
fn check_notice(wait: fn(Comm) -> gxclResult_t, release: fn(Comm) -> gxclResult_t) {
    for transport in ["shm", "tcp"] {
        let log = log_of(&[("GXCL_TRANSPORTS", transport)], || {
            let status_read = Counter::new();
            processes(2, |first| {
                let second = first.duplicate();
                let helper = std::thread::spawn(move || {
                    sleep_ms(NOTICE_LIMIT_MS);
                    assert_names_the_cycle(&status_text(std::process::id()));
                    status_read.arrive_and_wait_for(2);
                    if first.rank == 0 {
                        ok(release(second));
                    }
                });
                if first.rank == 0 {
                    ok(wait(first));
                } else {
                    ok(wait(second));
                    ok(release(first));
                }
                helper.join().unwrap();
                first.assert_sums(1);
                second.assert_sums(1);
                let status = status_text(std::process::id());
                assert!(lines_about_cycles(&status).is_empty(), "{status}");
            });
        });
        assert_names_the_cycle(&log);
        assert!(lines_about_cycles(&log).len() <= 2, "each rank names the cycle at most once:\n{log}");
    }
}

#[test]
#[ignore = "timed tier"]
fn barriers_on_two_communicators_in_opposite_orders() {
    check_notice(Comm::barrier, Comm::barrier);
}

#[test]
#[ignore = "timed tier"]
fn receives_on_two_communicators() {
    check_notice(|comm| comm.recv(&mut [0], comm.next(), 0), |comm| comm.send(&[0], comm.next(), 0));
}

/// Rank 0 waits for rank 1 on one communicator, and rank 1 for the late rank 2 on the other.
#[test]
#[ignore = "timed tier"]
fn a_chain_of_waits_through_two_communicators_is_no_cycle() {
    for transport in ["shm", "tcp"] {
        let log = log_of(&[("GXCL_TRANSPORTS", transport)], || {
            processes(3, |first| {
                let second = first.duplicate();
                if first.rank == 2 {
                    sleep_ms(NOTICE_LIMIT_MS);
                }
                ok(second.transfer(&mut [0], 2, 1));
                ok(first.transfer(&mut [0], 1, 0));
                ok(first.barrier());
            });
        });
        assert!(lines_about_cycles(&log).is_empty(), "{log}");
    }
}
