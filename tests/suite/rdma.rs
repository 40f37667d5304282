//! Links over real verbs. These tests need the Soft-RoCE device of `scripts/with-soft-roce`, and one thread.

use crate::support::call::{Call, Kind};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::ElementType;
use std::ffi::CString;

macro_rules! in_the_guest {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "rdma tier"]
        fn $name() $body
    )*};
}

const MEBIBYTE: usize = 1 << 20;
/// Of Soft-RoCE.
const LARGEST_MESSAGE: usize = 8 * MEBIBYTE;
const PACKET_BYTES: usize = 4096;
const ONLY_RDMA: (&str, &str) = ("GXCL_TRANSPORTS", "rdma");

fn read_number(path: &str) -> usize {
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

fn locked_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// What the kernel counted during a job.
#[derive(Debug)]
struct Traffic {
    rdma_packets: usize,
    tcp_bytes: usize,
    log: String,
}

impl Traffic {
    /// Of ranks that may not share memory.
    #[track_caller]
    fn of(variables: &[(&str, &str)], job: impl FnOnce()) -> Self {
        let files = ["infiniband/rxe0/ports/1/hw_counters/sent_pkts", "net/lo/statistics/tx_bytes"];
        // The kernel keeps a reading for 10 ms.
        let counts = || (sleep_ms(50), files.map(|file| read_number(&format!("/sys/class/{file}")))).1;
        let common = [("GXCL_IB_DISABLE", ""), ("NCCL_SHM_DISABLE", "1"), ("GXCL_DEBUG", "WARN")];
        let (before, log, after) = (counts(), log_of(&[&common, variables].concat(), job), counts());
        Self { rdma_packets: after[0] - before[0], tcp_bytes: after[1] - before[1], log }
    }

    #[track_caller]
    fn assert_over_rdma(&self, bytes: usize) {
        assert!(self.rdma_packets >= bytes / PACKET_BYTES && self.tcp_bytes < bytes / 8, "{self:?}");
    }

    #[track_caller]
    fn assert_over_tcp(&self, bytes: usize, words: &str) {
        assert!(self.rdma_packets < 16 && self.tcp_bytes >= bytes && self.log.contains(words), "{self:?}");
    }
}

/// Moves two mebibytes.
fn sum_on_two_ranks() {
    processes(2, |comm| (comm.assert_sums(MEBIBYTE / 4), comm.destroy()).1);
}

fn become_an_ordinary_user(locked_limit: usize) {
    let limit = libc::rlimit { rlim_cur: locked_limit as _, rlim_max: locked_limit as _ };
    assert_eq!(unsafe { [libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit), libc::setuid(65534)] }, [0; 2]);
}

fn conforms(ranks: usize) {
    let calls = || of_every_type_and_operator().chain(of_every_size(70_000));
    let traffic = Traffic::of(&[ONLY_RDMA], || {
        processes(ranks, |comm| (calls().for_each(|call| call.check(comm)), comm.destroy()).1);
    });
    let all_reduces = calls().filter(|call| call.kind == Kind::AllReduce);
    traffic.assert_over_rdma(all_reduces.map(|call| ranks * call.count * call.element.bytes()).sum());
}

/// Rank 1 does `ending` while the others are in a large call.
fn interrupt(ending: impl Fn(&Child, Counter), words: &[&str]) {
    Traffic::of(&[ONLY_RDMA], || {
        let (running, order) = (Counter::new(), Counter::new());
        let mut ranks = start_processes(3, |comm| {
            let mut values = vec![0.0; MEBIBYTE];
            ok(comm.sum(&mut values));
            running.add(1);
            if comm.rank == 1 {
                std::thread::spawn(move || (order.wait_for(1), ok(gxclCommAbort({ comm }.raw))));
            }
            let result = std::iter::repeat_with(|| comm.sum(&mut values)).find(|&it| it != gxclSuccess).unwrap();
            if comm.rank == 1 {
                sleep_ms(100_000)
            } else {
                fails(result, gxclRemoteError, words)
            }
            comm.destroy();
        });
        running.wait_for(3);
        let victim = ranks.remove(1);
        ending(&victim, order);
        ranks.into_iter().for_each(Child::join);
    });
}

in_the_guest! {
    fn two_ranks_conform() {
        conforms(2);
    }

    fn three_ranks_conform() {
        conforms(3);
    }

    fn exchanges_arrive() {
        Traffic::of(&[ONLY_RDMA], || processes(3, |comm| crate::exchange::random_patterns(comm, 24))).assert_over_rdma(8 * MEBIBYTE);
    }

    fn it_is_chosen_by_itself() {
        Traffic::of(&[], sum_on_two_ranks).assert_over_rdma(2 * MEBIBYTE);
        Traffic::of(&[("NCCL_IB_DISABLE", "1")], sum_on_two_ranks).assert_over_tcp(2 * MEBIBYTE, "");
    }

    fn the_overrides_count() {
        let tuned = [("NCCL_IB_HCA", "=rxe0:1"), ("NCCL_IB_GID_INDEX", "1"), ("NCCL_IB_TC", "106")];
        let impatient = [("GXCL_IB_HCA", "^mlx"), ("GXCL_IB_TIMEOUT", "18"), ("GXCL_IB_RETRY_CNT", "3")];
        for variables in [tuned, impatient] {
            Traffic::of(&variables, sum_on_two_ranks).assert_over_rdma(2 * MEBIBYTE);
        }
        for variable in [("GXCL_IB_HCA", "^rxe"), ("GXCL_IB_HCA", "rxe0:2"), ("GXCL_IB_GID_INDEX", "9")] {
            Traffic::of(&[variable], sum_on_two_ranks).assert_over_tcp(2 * MEBIBYTE, "");
        }
    }

    fn one_end_without_it_makes_both_use_tcp() {
        let traffic = Traffic::of(&[], || {
            let job = unique_name();
            let start = |rank| Child::spawn(|| {
                place_in(&job, rank, 2);
                set_env("GXCL_IB_DISABLE", rank);
                Comm::from_env().assert_sums(MEBIBYTE / 4);
            });
            [0, 1].map(start).into_iter().for_each(Child::join);
        });
        traffic.assert_over_tcp(2 * MEBIBYTE, "");
    }

    fn without_libibverbs_it_is_tcp() {
        let hide = || {
            let library = std::fs::canonicalize("/usr/lib/x86_64-linux-gnu/libibverbs.so.1").unwrap();
            let library = CString::new(library.to_str().unwrap()).unwrap();
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
            let mounts = [(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE), (c"/dev/null", &library, libc::MS_BIND)];
            for (source, target, flags) in mounts {
                assert_eq!(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), flags, null()) }, 0);
            }
        };
        Traffic::of(&[], || (hide(), sum_on_two_ranks()).1).assert_over_tcp(2 * MEBIBYTE, "");
        Traffic::of(&[ONLY_RDMA], || {
            hide();
            let job = unique_name();
            let start = |rank| Child::spawn(|| {
                place_in(&job, rank, 2);
                assert_ne!(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, gxclSuccess);
                assert!(last_error().contains("libibverbs"), "{}", last_error());
            });
            [0, 1].map(start).into_iter().for_each(Child::join);
        });
    }

    fn a_low_limit_of_locked_memory_means_tcp_or_an_error() {
        let with_limit = |bytes| move || (become_an_ordinary_user(bytes), sum_on_two_ranks()).1;
        Traffic::of(&[], with_limit(8 * MEBIBYTE)).assert_over_rdma(2 * MEBIBYTE);
        Traffic::of(&[], with_limit(64 << 10)).assert_over_tcp(2 * MEBIBYTE, "raise ulimit -l; using TCP");
        Traffic::of(&[ONLY_RDMA], || {
            become_an_ordinary_user(64 << 10);
            processes(2, |comm| {
                let result = comm.barrier();
                // A rank may hear of its peer's failure first.
                assert!([gxclSystemError, gxclRemoteError].contains(&result), "{result:?}");
                assert!(last_error().contains("ulimit -l"), "{}", last_error());
            });
        });
    }

    fn a_buffer_beyond_the_limit_of_locked_memory_is_copied() {
        let traffic = Traffic::of(&[ONLY_RDMA], || {
            become_an_ordinary_user(4 * MEBIBYTE);
            processes(2, |comm| {
                Call::new(Kind::Broadcast, ElementType::U8, 4 * MEBIBYTE, 0).check_in(comm, host_alloc(9 * MEBIBYTE));
                comm.destroy();
            });
        });
        traffic.assert_over_rdma(4 * MEBIBYTE);
        assert!(traffic.log.contains("is copied for RDMA"), "{traffic:?}");
    }

    fn a_message_may_exceed_the_ports_largest() {
        const BYTES: usize = LARGEST_MESSAGE + 3 * MEBIBYTE + 7;
        let traffic = Traffic::of(&[ONLY_RDMA], || processes(2, |comm| {
            let sent = message(3, BYTES);
            for buffer in [&mut vec![0; BYTES][..], host_alloc(BYTES)] {
                if comm.rank == 0 {
                    buffer.copy_from_slice(&sent);
                }
                ok(if comm.rank == 0 { comm.send(buffer, 1, 0) } else { comm.recv(buffer, 0, 0) });
                assert!(*buffer == sent[..]);
            }
            comm.destroy();
        }));
        traffic.assert_over_rdma(2 * BYTES);
    }

    fn only_buffers_given_for_keeps_are_registered() {
        Traffic::of(&[ONLY_RDMA], || processes(2, |comm| {
            let map = |at, flags| {
                let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags);
                unsafe { libc::mmap(at, MEBIBYTE, access, flags, -1, 0) }
            };
            let (start, mut handle) = (map(null_mut(), 0), null_mut());
            let pass = |seed| {
                let buffer = unsafe { std::slice::from_raw_parts_mut(start.cast(), MEBIBYTE) };
                buffer.copy_from_slice(&message(seed + comm.rank, MEBIBYTE));
                ok(comm.broadcast(buffer, 0));
                // The call is complete, so the card must have let go.
                assert!(*buffer == message(seed, MEBIBYTE)[..], "{seed}");
                buffer.fill(0);
                locked_bytes()
            };
            let idle = pass(0);
            for seed in [2, 4] {
                ok(unsafe { gxclCommRegister(comm.raw, start, MEBIBYTE, &mut handle) });
                assert_eq!(pass(seed), idle + if comm.rank == 0 { MEBIBYTE } else { 0 });
                ok(gxclCommDeregister(comm.raw, handle));
                // New pages, at the same addresses.
                assert_eq!(map(start, libc::MAP_FIXED), start);
                assert_eq!(pass(seed + 10), idle);
            }
            comm.destroy();
            assert_eq!(locked_bytes(), 0);
        }));
    }

    fn an_idle_rank_sleeps_and_is_woken() {
        Traffic::of(&[ONLY_RDMA], || processes(2, |comm| {
            comm.assert_sums(1);
            let busy = || {
                let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
                unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
                Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
            };
            let before = busy();
            sleep_ms(4000 * comm.rank as u64);
            comm.assert_sums(1);
            assert!(busy() - before < Duration::from_secs(2), "{:?}", busy() - before);
            comm.destroy();
        }));
    }

    fn what_was_sent_outlives_its_sender() {
        Traffic::of(&[ONLY_RDMA], || {
            let has_gone = Counter::new();
            processes(2, |comm| {
                let mut bytes = message(comm.rank, 64 << 10);
                if comm.rank == 0 {
                    ok(comm.send(&bytes, 1, 5));
                    comm.destroy();
                    return has_gone.add(1);
                }
                has_gone.wait_for(1);
                ok(comm.recv(&mut bytes, 0, 5));
                assert!(bytes == message(0, 64 << 10));
                fails(comm.recv(&mut bytes, 0, 5), gxclRemoteError, &["rank 0"]);
            })
        });
    }

    fn a_killed_peer_is_named() {
        interrupt(|victim, _| victim.signal(libc::SIGKILL), &["rank 1"]);
    }

    fn an_abort_reaches_the_peers() {
        interrupt(|_, order| order.add(1), &["rank 1", "abort"]);
    }
}
