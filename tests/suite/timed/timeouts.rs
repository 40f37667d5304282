//! The four timeouts (init, liveness, arrival and hop) expire when they should, and only then.

use super::stopwatch::{TOLERANCE, promptly, taking};
use crate::support::*;
use std::ffi::c_void;

const LIMIT: Duration = Duration::from_millis(400);
/// Ranks start their timers at slightly different moments, so one may hear of another's timeout this early.
const ALMOST_LIMIT: Duration = Duration::from_millis(300);

fn set_limit(variable: &str, limit: Duration) {
    set_env(variable, limit.as_millis());
}

/// Returns memory that blocks any thread that touches it for ever, while the rest of its process runs on.
fn memory_that_blocks() -> *mut c_void {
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

fn small_broadcast(comm: Comm) -> gxclResult_t {
    comm.broadcast(&mut [0; 8], 0)
}

/// Runs eight ranks, of which `stuck_rank` gets stuck inside a [`small_broadcast`]. `check` runs on `waiting_rank`, the
/// only one with a hop timeout, and must make that broadcast too.
fn with_a_stuck_broadcast(stuck_rank: usize, waiting_rank: usize, check: impl Fn(Comm)) {
    let mut ranks = start_processes(8, |comm| {
        ok(small_broadcast(comm));
        ok(comm.barrier());
        if comm.rank == waiting_rank {
            check(comm);
            return;
        }
        comm.set_hop_budget_ms(0);
        if comm.rank == stuck_rank {
            let _ = unsafe { gxclBcast(memory_that_blocks(), 8, U8, 0, comm.raw, null_mut()) };
        } else {
            let _ = small_broadcast(comm);
        }
        sleep_until_killed();
    });
    ranks.remove(waiting_rank).join();
}

/// Stops one of five ranks. The two ranks after it wait in a chain of receives, and the others in an all-reduce.
fn check_that_a_stopped_rank_is_named(victim: usize) {
    let ready = Counter::new();
    let stopped_at = Counter::new();
    let failed = Counter::new();
    let ranks = start_processes(5, |comm| {
        ok(comm.barrier());
        ready.add(1);
        stopped_at.wait_for(1);
        let distance_from_victim = (comm.rank + 5 - victim) % 5;
        let result = match distance_from_victim {
            1 | 2 => comm.recv(&mut [0], comm.previous(), 0),
            _ => comm.sum(&mut [0.0; 50_000]),
        };
        fails(result, gxclTimeout, &[&format!("rank {victim} has been silent")]);
        if comm.rank == victim {
            fails(comm.try_shrink(&comm.failed_ranks(), 0).unwrap_err(), gxclInvalidArgument, &["must end"]);
        } else {
            assert!((LIMIT..LIMIT + TOLERANCE).contains(&(now() - stopped_at.time())));
            assert_eq!(comm.failed_ranks(), [victim as i32]);
            comm.shrink(&[victim as i32]).assert_sums(10);
        }
        failed.arrive_and_wait_for(5);
        promptly(|| comm.destroy());
    });
    ready.wait_for(5);
    ranks[victim].signal(libc::SIGSTOP);
    sleep_ms(20);
    stopped_at.set_time(now());
    failed.wait_for(4);
    ranks[victim].signal(libc::SIGCONT);
    join_all(ranks);
}

#[test]
#[ignore = "timed tier"]
fn a_stopped_rank_is_named_along_the_chain_and_learns_of_it_when_it_resumes() {
    on_each_transport(|_| {
        set_limit("GXCL_LIVENESS_MS", LIMIT);
        check_that_a_stopped_rank_is_named(0);
        check_that_a_stopped_rank_is_named(3);
    });
}

#[test]
#[ignore = "timed tier"]
fn a_receive_from_any_source_that_times_out_names_a_rank_that_has_died() {
    on_each_transport(|_| {
        set_limit("GXCL_TIMEOUT_MS", LIMIT);
        let mut ranks = start_processes(3, |comm| match comm.rank {
            0 => fails(comm.recv_any(&mut [0], 0, &mut 0), gxclTimeout, &["for a sender", "nothing more from rank 1"]),
            1 => raise(libc::SIGKILL),
            _ => std::thread::sleep(10 * LIMIT),
        });
        ranks.remove(0).join();
    });
}

#[test]
#[ignore = "timed tier"]
fn a_receive_from_any_source_times_out_only_when_all_are_silent() {
    on_each_transport(|_| {
        set_limit("GXCL_LIVENESS_MS", LIMIT);
        let mut ranks = start_processes(3, |comm| match comm.rank {
            0 => {
                ok(comm.recv_any(&mut [0], 0, &mut 0));
                let result = taking(LIMIT, || comm.recv_any(&mut [0], 0, &mut 0));
                fails(result, gxclTimeout, &["no rank is left", "silent"]);
            }
            1 => raise(libc::SIGSTOP),
            _ => {
                std::thread::sleep(3 * LIMIT);
                ok(comm.send(&[1], 0, 0));
                raise(libc::SIGSTOP);
            }
        });
        ranks.remove(0).join();
    });
}

#[test]
#[ignore = "timed tier"]
fn a_rank_that_is_late_by_ten_limits_is_not_failed() {
    on_each_transport(|_| {
        set_limit("GXCL_LIVENESS_MS", LIMIT / 2);
        set_limit("GXCL_HOP_BUDGET_MS", LIMIT / 2);
        processes(5, |comm| {
            if comm.rank == 3 {
                std::thread::sleep(5 * LIMIT);
            }
            comm.assert_sums(3_000_000);
            if comm.rank == 2 {
                std::thread::sleep(5 * LIMIT);
            }
            let mut bytes = message(comm.rank, MIB);
            for sender in 0..4 {
                ok(comm.transfer(&mut bytes, sender, sender + 1));
            }
            assert!(bytes == message(0, MIB));
            comm.assert_sums(1);
        });
    });
}

/// The job is stopped twice: while rank 0 waits for rank 1 in init, and while it waits in an all-reduce.
#[test]
#[ignore = "timed tier"]
fn time_does_not_count_while_the_whole_job_is_stopped() {
    on_each_transport(|_| {
        for variable in ["GXCL_LIVENESS_MS", "GXCL_HOP_BUDGET_MS", "GXCL_TIMEOUT_MS", "GXCL_INIT_TIMEOUT_MS"] {
            set_limit(variable, 2 * LIMIT);
        }
        let resumptions = Counter::new();
        let ranks = launch(2, |rank| {
            if rank == 1 {
                resumptions.wait_for(1);
            }
            let comm = Comm::from_env();
            if rank == 1 {
                resumptions.wait_for(2);
            }
            comm.assert_sums(1);
        });
        let signal_all = |signal| {
            for rank in &ranks {
                rank.signal(signal);
            }
        };
        for _ in 0..2 {
            sleep_ms(150);
            signal_all(libc::SIGSTOP);
            std::thread::sleep(3 * LIMIT);
            signal_all(libc::SIGCONT);
            sleep_ms(50);
            resumptions.add(1);
        }
        join_all(ranks);
    });
}

/// Rank 2 makes no call, and the other three wait for it in a chain of receives. `prepare` runs on those three first.
fn check_that_the_absent_rank_is_named(prepare: impl Fn(Comm)) {
    let failed = Counter::new();
    processes(4, |comm| {
        ok(comm.barrier());
        let source = match comm.rank {
            0 => 2,
            1 => 0,
            3 => 1,
            _ => return failed.wait_for(3),
        };
        prepare(comm);
        let result = taking(ALMOST_LIMIT, || comm.recv(&mut [0], source, 0));
        fails(result, gxclTimeout, &["a call of rank 2", "GXCL_TIMEOUT_MS"]);
        assert_eq!(comm.failed_ranks(), [0; 0]);
        failed.arrive_and_wait_for(3);
    });
}

#[test]
#[ignore = "timed tier"]
fn the_arrival_timeout_names_the_absent_rank() {
    on_each_transport(|_| {
        set_limit("GXCL_TIMEOUT_MS", LIMIT);
        check_that_the_absent_rank_is_named(|_| ());
    });
}

#[test]
#[ignore = "timed tier"]
fn the_arrival_timeout_can_be_set_during_a_call() {
    on_each_transport(|_| {
        set_limit("GXCL_TIMEOUT_MS", Duration::ZERO);
        check_that_the_absent_rank_is_named(|comm| {
            if comm.rank == 0 {
                std::thread::spawn(move || {
                    std::thread::sleep(LIMIT);
                    comm.set_timeout_ms(100);
                });
            }
        });
    });
}

#[test]
#[ignore = "timed tier"]
fn a_step_of_depth_one_expires_at_one_budget() {
    on_each_transport(|_| {
        set_limit("GXCL_HOP_BUDGET_MS", LIMIT);
        with_a_stuck_broadcast(0, 1, |comm| {
            let result = taking(LIMIT, || small_broadcast(comm));
            fails(result, gxclTimeout, &["with rank 0", "1 x 400 ms"]);
        });
    });
}

/// Over TCP the data passes through ranks 0, 4, 6 and 7. The same schedule has run before, under the default budget.
#[test]
#[ignore = "timed tier"]
fn a_step_of_depth_three_expires_at_three_of_the_latest_budget() {
    over_tcp(|| {
        with_a_stuck_broadcast(6, 7, |comm| {
            comm.set_hop_budget_ms(700);
            let result = taking(Duration::from_millis(2100), || small_broadcast(comm));
            fails(result, gxclTimeout, &["with rank 6", "3 x 700 ms"]);
        });
    });
}

#[test]
#[ignore = "timed tier"]
fn a_changed_budget_applies_to_the_call_that_is_under_way() {
    on_each_transport(|_| {
        with_a_stuck_broadcast(0, 1, |comm| {
            std::thread::spawn(move || {
                std::thread::sleep(LIMIT);
                comm.set_hop_budget_ms(600);
            });
            let result = taking(Duration::from_millis(600), || small_broadcast(comm));
            fails(result, gxclTimeout, &["1 x 600 ms"]);
        });
    });
}

#[test]
#[ignore = "timed tier"]
fn destroy_and_abort_are_bounded_when_a_peer_is_stopped() {
    on_each_transport(|transport| {
        set_limit("GXCL_LIVENESS_MS", LIMIT);
        // Over TCP, 1 MiB is more than the peer's kernel accepts and less than this one buffers.
        let undelivered_bytes = if transport == "tcp" { MIB } else { 8 };
        for end_communicator in [Comm::destroy, Comm::abort] {
            let mut ranks = start_processes(2, |comm| {
                ok(comm.barrier());
                if comm.rank == 1 {
                    raise(libc::SIGSTOP);
                }
                let _ = comm.broadcast(&mut vec![0; undelivered_bytes], 0);
                promptly(|| end_communicator(comm));
            });
            ranks.remove(0).join();
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn init_names_the_missing_rank() {
    on_each_transport(|_| {
        set_limit("GXCL_INIT_TIMEOUT_MS", LIMIT);
        let id = unique_id();
        join_all(spawn_each([0, 1, 3], |rank| {
            let result = taking(ALMOST_LIMIT, || unsafe { gxclCommInitRank(&mut null_mut(), 4, id, rank) });
            fails(result, gxclTimeout, &["waiting for rank 2;"]);
        }));
    });
}
