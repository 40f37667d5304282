//! A hostile process: signals all the time, few descriptors, no memory.

use crate::support::*;
use crate::{conformance, transfers};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Starts a job in which `prepare` runs on each rank before init. Every call then works, or fails with a remedy.
fn works_or_explains(ranks: usize, remedy: &str, prepare: impl Fn(usize), relieve: impl Fn()) -> bool {
    let (id, failures) = (unique_id(), Counter::new());
    let start = |rank| {
        Child::spawn(|| {
            set_env("GXCL_INIT_TIMEOUT_MS", 3000);
            let (mut raw, mut values, mut bytes) = (null_mut(), vec![1.0; 300_000], vec![0; 1000 * ranks]);
            prepare(rank);
            let mut result = unsafe { gxclCommInitRank(&mut raw, ranks as i32, id, rank as i32) };
            let comm = Comm { raw, rank, ranks };
            let (next, previous) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
            let calls: [&mut dyn FnMut() -> gxclResult_t; 4] = [
                &mut || comm.sum(&mut values),
                &mut || comm.send(&[1; 1000], next, 1),
                &mut || comm.send(&[1; 1000], next, 2),
                &mut || {
                    group(|| {
                        _ = bytes.chunks_mut(1000).zip([2, 1]).map(|(it, tag)| comm.recv(it, previous, tag)).count()
                    })
                },
            ];
            for call in calls {
                result = if result == gxclSuccess { call() } else { result };
            }
            ok(gxclCommDestroy(raw));
            relieve();
            if result == gxclSuccess {
                return assert!(values.iter().all(|&sum| sum == ranks as f32) && bytes[..2000] == [1; 2000]);
            }
            // A rank that cannot even start can tell nobody.
            let words = if result == gxclSystemError { remedy } else { "rank" };
            assert!(matches!(result, gxclSystemError | gxclRemoteError | gxclTimeout), "{}", last_error());
            fails(result, result, &[words]);
            failures.add(1);
        })
    };
    let mut children: Vec<_> = (0..ranks).map(start).collect();
    children.remove(0).join();
    let works = failures.get() == 0;
    children.into_iter().filter(|_| works).for_each(Child::join);
    works
}

fn set_limit(resource: u32, limit: u64) {
    assert_eq!(unsafe { libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) }, 0);
}

#[test]
fn a_signal_every_millisecond_without_restart_changes_nothing() {
    static SIGNALS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    on_each_transport(|_| {
        let job = unique_name();
        let start = |rank| {
            Child::spawn(|| unsafe {
                let action = libc::sigaction { sa_sigaction: count as *const () as usize, ..std::mem::zeroed() };
                libc::sigaction(libc::SIGUSR1, &action, null_mut());
                let (mut event, mut timer) = (std::mem::zeroed::<libc::sigevent>(), null_mut());
                (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGUSR1);
                libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer);
                let period = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
                libc::timer_settime(timer, 0, &libc::itimerspec { it_interval: period, it_value: period }, null_mut());
                place_in(&job, rank, 3);
                let comm = Comm::from_env();
                conformance::every_size(comm, 100_000);
                sleep_ms(200 * rank as u64);
                transfers::every_pair_exchanges_every_size(comm);
                ok(comm.sum(host_alloc(1 << 20)));
                (rank > 0).then(|| comm.shrink(&[0]).assert_sums(1000));
                comm.destroy();
                assert!(SIGNALS.load(Relaxed) > 20);
            })
        };
        [0, 1, 2].map(start).into_iter().for_each(Child::join);
    });
}

#[test]
fn thirty_two_descriptors_are_enough_for_a_few_ranks_and_a_clear_error_for_many() {
    on_each_transport(|transport| {
        let limit = |rank| {
            unsafe { libc::close_range(3, !0, 0) };
            (rank == 0).then(|| set_limit(libc::RLIMIT_NOFILE as _, 32));
        };
        assert!(works_or_explains(4, "ulimit -n", limit, || ()));
        assert!(!works_or_explains(33, "ulimit -n", limit, || ()) || transport == "shm");
    });
}

#[test]
fn running_out_of_descriptors_at_the_root_is_a_clear_error() {
    for limit in [8, 16, 24, 32, 40] {
        isolated(|| unsafe {
            libc::close_range(3, !0, 0);
            set_limit(libc::RLIMIT_NOFILE as _, limit);
            assert_ne!(gxclCommInitAll([null_mut(); 16].as_mut_ptr(), 16, null()), gxclSuccess);
            assert!(last_error().contains("ulimit -n"), "at {limit}: {}", last_error());
        });
    }
}

#[test]
fn from_whichever_allocation_on_they_are_refused_there_is_no_abort() {
    on_each_transport(|_| {
        let works = |allowed| {
            let refuse = |rank| malloc::refuse_after(if rank == 0 { allowed } else { usize::MAX });
            works_or_explains(2, "memory", refuse, || malloc::refuse_after(usize::MAX))
        };
        let failures = (0..500).filter(|&allowed| !works(allowed)).count();
        assert!(failures > 0 && works(100_000));
    });
}

#[test]
fn at_any_limit_on_memory_there_is_no_abort() {
    on_each_transport(|_| {
        let works = |room: u64| {
            let pages = || {
                std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse::<u64>().unwrap()
            };
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
            let limit = |rank| _ = (rank == 0).then(|| set_limit(libc::RLIMIT_AS as _, pages() * page + room));
            works_or_explains(2, "", limit, || ())
        };
        let failures = (0..100).filter(|step| !works(step * (48 << 10))).count();
        assert!(failures > 0 && works(1 << 30));
    });
}
