//! `gxclCommInitFromEnvConfig`, with which a program can cancel an init that waits for other ranks.

use crate::status::wait_until_own_status_shows;
use crate::support::*;

/// Starts a non-blocking init that cannot finish yet.
fn begin_init() -> Comm {
    let mut raw = null_mut();
    assert_eq!(unsafe { gxclCommInitFromEnvConfig(&mut raw, &mut config(0)) }, gxclInProgress, "{}", last_error());
    Comm::of(raw)
}

#[test]
fn a_null_or_blocking_config_makes_a_blocking_communicator() {
    join_all(launch(2, |rank| {
        let mut blocking = config(1);
        let config = if rank == 0 { null_mut() } else { &raw mut blocking };
        let mut raw = null_mut();
        ok(unsafe { gxclCommInitFromEnvConfig(&mut raw, config) });
        Comm::of(raw).assert_sums(100_000);
    }));
}

#[test]
fn bad_arguments_are_refused() {
    isolated(|| unsafe {
        fails(gxclCommInitFromEnvConfig(null_mut(), &mut config(0)), gxclInvalidArgument, &["NULL"]);
        fails(gxclCommInitFromEnvConfig(&mut null_mut(), &mut config(2)), gxclInvalidArgument, &["blocking"]);
    });
}

#[test]
fn a_non_blocking_init_finishes_in_the_background() {
    on_each_transport(|_| {
        let started = Counter::new();
        let joined = Counter::new();
        join_all(launch(2, |rank| {
            if rank == 1 {
                started.wait_for(1);
                let comm = Comm::from_env();
                joined.add(1);
                ok(comm.barrier());
                return;
            }
            let comm = begin_init();
            started.add(1);
            joined.wait_for(1);
            ok(comm.status_after(gxclInProgress));
            assert!(matches!(comm.barrier(), gxclInProgress | gxclSuccess));
            ok(comm.status_after(gxclInProgress));
        }));
    });
}

/// Rank 0 waits for a rank to connect, while rank 1 waits for rank 0 to listen.
#[test]
fn abort_cancels_the_init_of_either_rank_and_the_job_can_start_again() {
    on_each_transport(|_| {
        for early_rank in [0, 1] {
            let cancelled = Counter::new();
            join_all(launch(2, |rank| {
                if rank == early_rank {
                    let comm = begin_init();
                    sleep_ms(100);
                    assert_eq!(comm.status(), gxclInProgress);
                    let start = now();
                    std::thread::spawn(move || comm.abort()).join().unwrap();
                    assert!(now() - start < Duration::from_secs(10));
                    fails(comm.barrier(), gxclInvalidArgument, &["communicator"]);
                    // The service thread closes the rendezvous a moment after the abort.
                    sleep_ms(200);
                    cancelled.add(1);
                }
                cancelled.wait_for(1);
                Comm::from_env().assert_sums(1);
            }));
        }
    });
}

#[test]
fn a_rank_that_cancels_its_init_is_named_to_those_that_wait() {
    let job = unique_name();
    let both_have_joined = Counter::new();
    let failed = Counter::new();
    join_all(spawn_each(0..2, |rank| {
        set_launcher_env(&job, rank, 3);
        let comm = begin_init();
        if rank == 0 {
            wait_until_own_status_shows("waits for rank 2");
            both_have_joined.add(1);
            fails(comm.status_after(gxclInProgress), gxclRemoteError, &["rank 1"]);
            failed.add(1);
        } else {
            both_have_joined.wait_for(1);
            comm.abort();
            failed.wait_for(1);
        }
    }));
}
