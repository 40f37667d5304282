//! The library in a difficult process: signals all the time, few descriptors, or no memory.

use crate::support::*;
use crate::{conformance, transfers};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Makes an all-reduce, and passes two messages around a ring, which are received in the opposite order. Then a request
/// passes the sums around the ring in place. The test itself allocates nothing here, since allocations may be refused.
fn communicate(comm: Comm, values: &mut [f32], received: &mut [[u8; 1000]; 2]) -> Result<(), gxclResult_t> {
    check(comm.sum(values))?;
    check(comm.send(&[1; 1000], comm.next(), 1))?;
    check(comm.send(&[1; 1000], comm.next(), 2))?;
    check(group(|| {
        // The group's result reports a receive that is refused.
        let _ = comm.recv(&mut received[0], comm.previous(), 2);
        let _ = comm.recv(&mut received[1], comm.previous(), 1);
    }))?;
    check(request::group_as_request(|| {
        let _ = comm.send_values(values, comm.next(), 3);
        let _ = comm.recv_values(values, comm.previous(), 3);
    }))
}

/// Runs a job in which rank 0 suffers a shortage from before init, and returns whether it worked. Asserts that it gives
/// either right data or an error that explains itself: a rank that runs short must name `remedy`.
fn works_or_explains(ranks: usize, remedy: &str, cause_shortage: impl Fn()) -> bool {
    let id = unique_id();
    let failures = Counter::new();
    let mut children = spawn_each(0..ranks, |rank| {
        set_env("GXCL_INIT_TIMEOUT_MS", 3000);
        let mut values = vec![1.0; 300_000];
        let mut received = [[0; 1000]; 2];
        if rank == 0 {
            cause_shortage();
        }
        let mut raw = null_mut();
        let mut outcome = check(unsafe { gxclCommInitRank(&mut raw, ranks as i32, id, rank as i32) });
        if outcome.is_ok() {
            outcome = communicate(Comm { raw, rank, ranks }, &mut values, &mut received);
        }
        ok(gxclCommDestroy(raw));
        malloc::refuse_after(usize::MAX);
        let Err(failure) = outcome else {
            assert_all(&values, ranks as f32);
            assert_all(received.as_flattened(), 1);
            return;
        };
        match failure {
            gxclSystemError => fails(failure, failure, &[remedy]),
            // A rank that cannot even start can tell nobody, so its peers may time out.
            gxclRemoteError | gxclTimeout => fails(failure, failure, &["rank"]),
            _ => panic!("{failure:?}: {}", last_error()),
        }
        failures.add(1);
    });
    children.remove(0).join();
    // After a failure the other ranks are killed, rather than left to run into their timeouts.
    let has_worked = failures.get() == 0;
    if has_worked {
        join_all(children);
    }
    has_worked
}

static SIGNALS_HANDLED: AtomicU64 = AtomicU64::new(0);

/// Makes this process get a signal every millisecond. The handler lacks `SA_RESTART`, so system calls fail with EINTR.
fn start_signals() {
    extern "C" fn count_signal(_: i32) {
        SIGNALS_HANDLED.fetch_add(1, Relaxed);
    }
    unsafe {
        let action = libc::sigaction { sa_sigaction: count_signal as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGUSR1, &action, null_mut());
        let mut event: libc::sigevent = std::mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGUSR1;
        let mut timer = null_mut();
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer);
        let period = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
        libc::timer_settime(timer, 0, &libc::itimerspec { it_interval: period, it_value: period }, null_mut());
    }
}

#[test]
fn a_signal_every_millisecond_without_restart_changes_nothing() {
    on_each_transport(|_| {
        join_all(launch(3, |rank| {
            start_signals();
            let comm = Comm::from_env();
            conformance::check_every_size(comm, 100_000);
            sleep_ms(200 * rank as u64);
            transfers::every_pair_exchanges_every_size(comm);
            ok(comm.sum(host_alloc(1 << 20)));
            if rank > 0 {
                comm.shrink(&[0]).assert_sums(1000);
            }
            comm.destroy();
            assert!(SIGNALS_HANDLED.load(Relaxed) > 20);
        }));
    });
}

/// Closes all descriptors but the standard three, and limits this process to `limit` of them.
fn limit_descriptors(limit: usize) {
    unsafe { libc::close_range(3, u32::MAX, 0) };
    set_resource_limit(libc::RLIMIT_NOFILE as _, limit);
}

#[test]
fn thirty_two_descriptors_are_enough_for_a_few_ranks_and_a_clear_error_for_many() {
    on_each_transport(|transport| {
        assert!(works_or_explains(4, "ulimit -n", || limit_descriptors(32)));
        let many_ranks_work = works_or_explains(33, "ulimit -n", || limit_descriptors(32));
        assert!(!many_ranks_work || transport == "shm");
    });
}

#[test]
fn a_soft_limit_that_the_peers_would_exceed_is_raised() {
    isolated(|| {
        set_env("GXCL_TRANSPORTS", "tcp");
        let id = unique_id();
        let children = spawn_each(0..33, |rank| {
            unsafe { libc::close_range(3, u32::MAX, 0) };
            let limits = libc::rlimit { rlim_cur: 32, rlim_max: 200 };
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limits) }, 0);
            let comm = Comm::init(id, rank, 33);
            let mut blocks = [0u8; 33];
            let buffer = blocks.as_mut_ptr().cast();
            ok(unsafe { gxclAlltoAll(buffer, buffer, 1, U8, comm.raw, null_mut()) });
            comm.destroy();
        });
        join_all(children);
    });
}

#[test]
fn running_out_of_descriptors_at_the_root_is_a_clear_error() {
    for limit in [8, 16, 24, 32, 40] {
        isolated(|| {
            limit_descriptors(limit);
            let mut handles = [null_mut(); 16];
            assert_ne!(unsafe { gxclCommInitAll(handles.as_mut_ptr(), 16, null()) }, gxclSuccess);
            assert!(last_error().contains("ulimit -n"), "at {limit}: {}", last_error());
        });
    }
}

#[test]
fn allocations_that_are_refused_from_any_point_on_cause_no_abort() {
    on_each_transport(|_| {
        let works_with = |allocations| works_or_explains(2, "memory", || malloc::refuse_after(allocations));
        let failures = (0..500).filter(|&allocations| !works_with(allocations)).count();
        assert!(failures > 0);
        assert!(works_with(100_000));
    });
}

/// Lets the address space of this process grow by at most `spare_bytes`.
fn limit_address_space(spare_bytes: usize) {
    set_resource_limit(libc::RLIMIT_AS as _, memory_size("self", "VmSize") + spare_bytes);
}

#[test]
fn no_limit_on_the_address_space_causes_an_abort() {
    on_each_transport(|_| {
        let works_with = |spare_bytes| works_or_explains(2, "", || limit_address_space(spare_bytes));
        let failures = (0..100).filter(|step| !works_with(step * 48 * KIB)).count();
        assert!(failures > 0);
        assert!(works_with(1024 * MIB));
    });
}
