//! The four clocks.

use super::{SECOND, taking};
use crate::support::*;
use std::ffi::c_void;

const LIMIT: Duration = Duration::from_millis(400);

fn set_clock(name: &str, limit: Duration) {
    set_env(name, limit.as_millis());
}

/// Memory that stops the thread that touches it, while the rest of its process runs on.
fn tar_pit() -> *mut c_void {
    extern "C" fn sleep_for_ever(_: i32) {
        loop {
            unsafe { libc::pause() };
        }
    }
    unsafe {
        libc::signal(libc::SIGSEGV, sleep_for_ever as *const () as libc::sighandler_t);
        libc::mmap(null_mut(), 4096, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }
}

/// A broadcast among eight ranks, in which one gets stuck and `witness` has to wait for it.
fn stuck_broadcast(stuck: usize, witness: usize, check: impl Fn(Comm, &dyn Fn() -> gxclResult_t)) {
    let mut ranks = start_processes(8, |comm| {
        let mut bytes = [0u8; 8];
        let buffer = if comm.rank == stuck { tar_pit() } else { bytes.as_mut_ptr().cast() };
        let broadcast = || unsafe { gxclBcast(buffer, 8, U8, 0, comm.raw, null_mut()) };
        ok(comm.broadcast(&mut [0; 8], 0));
        ok(comm.barrier());
        if comm.rank == witness {
            return check(comm, &broadcast);
        }
        ok(gxclCommSetHopBudget(comm.raw, 0));
        let _ = broadcast();
        sleep_ms(60_000);
    });
    ranks.remove(witness).join();
}

timed_tests! {
    fn a_stopped_rank_is_named_along_the_chain_and_learns_of_it_when_it_resumes() {
        on_each_transport(|_| {
            set_clock("GXCL_LIVENESS_MS", LIMIT);
            for victim in [0, 3] {
                let (ready, stopped_at, told) = (Counter::new(), Counter::new(), Counter::new());
                let ranks = start_processes(5, |comm| {
                    ok(comm.barrier());
                    ready.add(1);
                    stopped_at.wait_for(1);
                    let result = match (comm.rank + 5 - victim) % 5 {
                        distance @ (1 | 2) => comm.recv(&mut [0], (victim + distance - 1) % 5, 0),
                        _ => comm.sum(&mut [0.0; 50_000]),
                    };
                    fails(result, gxclTimeout, &[&format!("rank {victim} has been silent")]);
                    if comm.rank != victim {
                        assert!((LIMIT..LIMIT + SECOND).contains(&(now() - stopped_at.time())));
                        assert_eq!(comm.failed_ranks(), [victim as i32]);
                        comm.shrink(&[victim as i32]).assert_sums(10);
                    } else {
                        fails(comm.try_shrink(&comm.failed_ranks(), 0).unwrap_err(), gxclInvalidArgument, &["must end"]);
                    }
                    told.add(1);
                    told.wait_for(5);
                    taking(Duration::ZERO, || comm.destroy());
                });
                ready.wait_for(5);
                ranks[victim].signal(libc::SIGSTOP);
                sleep_ms(20);
                stopped_at.set_time(now());
                told.wait_for(4);
                ranks[victim].signal(libc::SIGCONT);
                ranks.into_iter().for_each(Child::join);
            }
        });
    }

    fn a_receive_from_any_source_times_out_only_when_all_are_silent() {
        on_each_transport(|_| {
            set_clock("GXCL_LIVENESS_MS", LIMIT);
            let mut ranks = start_processes(3, |comm| {
                if comm.rank == 0 {
                    ok(comm.recv_any(&mut [0], 0, &mut 0));
                    let result = taking(LIMIT, || comm.recv_any(&mut [0], 0, &mut 0));
                    return fails(result, gxclTimeout, &["no rank is left", "silent"]);
                } else if comm.rank == 2 {
                    std::thread::sleep(3 * LIMIT);
                    ok(comm.send(&[1], 0, 0));
                }
                unsafe { libc::raise(libc::SIGSTOP) };
            });
            ranks.remove(0).join();
        });
    }

    fn a_rank_that_is_late_by_ten_limits_is_not_failed() {
        on_each_transport(|_| {
            ["GXCL_LIVENESS_MS", "GXCL_HOP_BUDGET_MS"].into_iter().for_each(|name| set_clock(name, LIMIT / 2));
            processes(5, |comm| {
                let be_late = |rank| std::thread::sleep(if comm.rank == rank { 5 * LIMIT } else { Duration::ZERO });
                be_late(3);
                comm.assert_sums(3_000_000);
                be_late(2);
                let mut bytes = message(comm.rank, 1 << 20);
                (comm.rank > 0).then(|| ok(comm.recv(&mut bytes, comm.rank - 1, 0)));
                (comm.rank < 4).then(|| ok(comm.send(&bytes, comm.rank + 1, 0)));
                assert!(bytes == message(0, 1 << 20));
                comm.assert_sums(1);
            });
        });
    }

    fn time_does_not_count_while_the_whole_job_is_stopped() {
        on_each_transport(|_| {
            for name in ["GXCL_LIVENESS_MS", "GXCL_HOP_BUDGET_MS", "GXCL_TIMEOUT_MS", "GXCL_INIT_TIMEOUT_MS"] {
                set_clock(name, 2 * LIMIT);
            }
            let (job, resumptions) = (unique_name(), Counter::new());
            let ranks = [0, 1].map(|rank| Child::spawn(|| {
                place_in(&job, rank, 2);
                resumptions.wait_for(rank as u64);
                let comm = Comm::from_env();
                resumptions.wait_for(2 * rank as u64);
                comm.assert_sums(1);
            }));
            for _ in 0..2 {
                sleep_ms(150);
                ranks.iter().for_each(|rank| rank.signal(libc::SIGSTOP));
                std::thread::sleep(3 * LIMIT);
                ranks.iter().for_each(|rank| rank.signal(libc::SIGCONT));
                sleep_ms(50);
                resumptions.add(1);
            }
            ranks.into_iter().for_each(Child::join);
        });
    }

    fn the_arrival_limit_names_the_absent_rank_and_can_change_during_a_call() {
        on_each_transport(|_| {
            for is_set_live in [false, true] {
                set_clock("GXCL_TIMEOUT_MS", if is_set_live { Duration::ZERO } else { LIMIT });
                let told = Counter::new();
                processes(4, |comm| {
                    ok(comm.barrier());
                    if comm.rank == 2 {
                        return told.wait_for(3);
                    } else if is_set_live && comm.rank == 0 {
                        std::thread::spawn(move || (std::thread::sleep(LIMIT), ok(gxclCommSetTimeout({ comm }.raw, 100))));
                    }
                    let result = taking(LIMIT - SECOND / 10, || comm.recv(&mut [0], [2, 0, 2, 1][comm.rank], 0));
                    fails(result, gxclTimeout, &["a call of rank 2", "GXCL_TIMEOUT_MS"]);
                    assert_eq!(comm.failed_ranks(), []);
                    told.add(1);
                    told.wait_for(3);
                });
            }
        });
    }

    fn a_step_of_depth_one_expires_at_one_budget() {
        on_each_transport(|_| {
            set_clock("GXCL_HOP_BUDGET_MS", LIMIT);
            stuck_broadcast(0, 1, |_, broadcast| fails(taking(LIMIT, broadcast), gxclTimeout, &["with rank 0", "1 x 400 ms"]));
        });
    }

    /// On links the tree is 0, 4, 6, 7. The same plan has run before, under the old budget.
    fn a_step_of_depth_three_expires_at_three_of_the_latest_budget() {
        isolated(|| {
            set_env("GXCL_TRANSPORTS", "tcp");
            stuck_broadcast(6, 7, |comm, broadcast| {
                ok(gxclCommSetHopBudget(comm.raw, 700));
                fails(taking(Duration::from_millis(2100), broadcast), gxclTimeout, &["with rank 6", "3 x 700 ms"]);
            });
        });
    }

    fn a_new_budget_applies_to_the_plan_that_is_under_way() {
        on_each_transport(|_| {
            stuck_broadcast(0, 1, |comm, broadcast| {
                std::thread::spawn(move || (std::thread::sleep(LIMIT), ok(gxclCommSetHopBudget({ comm }.raw, 600))));
                fails(taking(Duration::from_millis(600), broadcast), gxclTimeout, &["1 x 600 ms"]);
            });
        });
    }

    fn destroy_and_abort_are_bounded_when_a_peer_is_stopped() {
        on_each_transport(|_| {
            set_clock("GXCL_LIVENESS_MS", LIMIT);
            for end in [gxclCommDestroy, gxclCommAbort] {
                let mut ranks = start_processes(2, |comm| {
                    ok(comm.barrier());
                    if comm.rank == 1 {
                        unsafe { libc::raise(libc::SIGSTOP) };
                    }
                    // Over TCP, more than the peer's host takes and less than this one does.
                    let is_tcp = std::env::var("GXCL_TRANSPORTS").unwrap() == "tcp";
                    let _ = comm.broadcast(&mut vec![0; if is_tcp { 1 << 20 } else { 8 }], 0);
                    ok(taking(Duration::ZERO, || end(comm.raw)));
                });
                ranks.remove(0).join();
            }
        });
    }

    fn init_names_the_missing_rank() {
        on_each_transport(|_| {
            set_clock("GXCL_INIT_TIMEOUT_MS", LIMIT);
            let id = unique_id();
            let start = |rank| Child::spawn(|| {
                let result = taking(LIMIT - SECOND / 10, || unsafe { gxclCommInitRank(&mut null_mut(), 4, id, rank) });
                fails(result, gxclTimeout, &["waiting for rank 2;"]);
            });
            [0, 1, 3].map(start).into_iter().for_each(Child::join);
        });
    }
}
