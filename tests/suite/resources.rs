//! What the library takes from its process: allocations, CPU time, memory, descriptors and threads.

use crate::support::call::{Call, Kind};
use crate::support::*;
use crate::transfers::every_pair_exchanges_every_size;
use gxcl::ElementType;

/// A mix of calls of all sizes, with buffers that are allocated beforehand.
struct Workload {
    comm: Comm,
    private_values: Vec<f32>,
    host_alloc_values: &'static mut [f32],
    input: Vec<u8>,
    output: Vec<u8>,
    counts: Vec<usize>,
}

impl Workload {
    fn new(comm: Comm) -> Self {
        Self {
            comm,
            private_values: vec![0.0; 200_000],
            host_alloc_values: host_alloc(400_000),
            input: vec![0; 200_000],
            output: vec![0; 200_000],
            counts: vec![100; comm.ranks],
        }
    }

    /// Makes every call once. A delay of rank 0 sends the other ranks to sleep.
    fn run(&mut self, delay_of_rank_0_ms: u64) {
        let comm = self.comm;
        for count in [1, 5000, 200_000] {
            if comm.rank == 0 {
                sleep_ms(delay_of_rank_0_ms);
            }
            ok(comm.sum(&mut self.private_values[..count]));
            ok(comm.sum(&mut self.host_alloc_values[..2 * count]));
            ok(comm.broadcast(&mut self.input[..count], 1));
            let send = self.input.as_ptr().cast();
            let recv = self.output.as_mut_ptr().cast();
            let counts = self.counts.as_ptr();
            ok(unsafe { gxclAlltoAllv(send, counts, null(), recv, counts, null(), U8, comm.raw, null_mut()) });
            ok(group(|| {
                ok(comm.send(&self.input[..count], comm.next(), 0));
                ok(comm.recv(&mut self.output[..count], comm.previous(), 0));
                ok(comm.barrier());
            }));
        }
    }
}

pub fn steady_state_allocates_nothing(comm: Comm) {
    let mut workload = Workload::new(comm);
    for _ in 0..20 {
        workload.run(5);
    }
    // A rank that the machine holds up for tens of milliseconds is probed, which may allocate. So count four times.
    let mut allocation_counts = [0; 4];
    for allocations in &mut allocation_counts {
        let before = malloc::count();
        for round in 0..20 {
            workload.run(if round % 10 == 0 { 5 } else { 0 });
        }
        *allocations = malloc::count() - before;
    }
    assert!(allocation_counts.contains(&0), "{allocation_counts:?}");
    ok(comm.barrier());
}

#[test]
fn allocations() {
    processes(2, steady_state_allocates_nothing);
    processes(3, steady_state_allocates_nothing);
}

/// For five seconds rank 1 waits in a barrier, and rank 2 in a receive from any source.
pub fn a_long_wait_takes_under_two_percent_of_a_core(comm: Comm) {
    let before = read_clock(libc::CLOCK_PROCESS_CPUTIME_ID);
    if comm.rank == 0 {
        sleep_ms(5000);
        ok(comm.send(&[1], 2, 0));
    } else if comm.rank == 2 {
        ok(comm.recv_any(&mut [0], 0, &mut 0));
    }
    ok(comm.barrier());
    let used = read_clock(libc::CLOCK_PROCESS_CPUTIME_ID) - before;
    assert!(used < Duration::from_millis(100), "{used:?}");
}

#[test]
fn cpu_time_of_waiting() {
    processes(3, a_long_wait_takes_under_two_percent_of_a_core);
}

/// Returns the resident bytes that no file backs. A shared page counts in full for every rank that has touched it.
fn resident_bytes() -> usize {
    unsafe { libc::malloc_trim(0) };
    memory_size("self", "RssAnon") + memory_size("self", "RssShmem")
}

#[test]
fn memory_stays_under_16_mib_at_eight_ranks() {
    join_all(launch(8, |_| {
        // This makes the test's own buffers go back to the system when they are freed.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10) };
        let before = resident_bytes();
        let comm = Comm::from_env();
        for kind in Kind::ALL {
            Call::new(kind, ElementType::F32, 500_000, 1).check(comm);
        }
        comm.assert_sums(16 << 20);
        every_pair_exchanges_every_size(comm);
        let growth = resident_bytes() - before;
        assert!((4 * MIB..16 * MIB).contains(&growth), "{growth}");
    }));
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Footprint {
    descriptors: usize,
    threads: usize,
    mappings: usize,
}

impl Footprint {
    fn current() -> Self {
        let entries = |folder| std::fs::read_dir(folder).unwrap().count();
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        Self { descriptors: entries("/proc/self/fd"), threads: entries("/proc/self/task"), mappings }
    }

    /// Returns the smallest footprint of the next three seconds. The service thread closes a rendezvous a moment after
    /// the ranks are through, and a heartbeat's connection after 2 s.
    fn settled() -> Self {
        let mut samples = Vec::new();
        for _ in 0..16 {
            sleep_ms(200);
            samples.push(Self::current());
        }
        samples.into_iter().min().unwrap()
    }
}

/// Makes a non-blocking communicator, a child of `parent` and a `gxclHostAlloc` buffer, uses them, and ends them.
fn make_and_end_communicators(parent: Comm, round: usize) {
    let mut id = id_to_bytes(unique_id());
    ok(parent.broadcast(&mut id, round % 2));
    let non_blocking = Comm::begin(id_from_bytes(id), parent.rank, 2);
    ok(non_blocking.status_after(gxclInProgress));
    let child = parent.duplicate();
    let values = host_alloc::<f32>(100_000);
    ok(child.sum(values));
    ok(child.sum(values));
    ok(group(|| {
        ok(child.send(&[], child.next(), 0));
        ok(child.recv(&mut [], child.next(), 0));
    }));
    ok(parent.barrier());
    ok(unsafe { gxclHostFree(values.as_mut_ptr().cast()) });
    child.destroy();
    if round % 4 < 2 {
        non_blocking.destroy();
    } else {
        non_blocking.abort();
    }
}

pub fn making_and_ending_communicators_leaks_nothing(parent: Comm) {
    for round in 0..10 {
        make_and_end_communicators(parent, round);
    }
    let before = Footprint::settled();
    for round in 0..500 {
        make_and_end_communicators(parent, round);
    }
    let after = Footprint::settled();
    assert_eq!(after.descriptors, before.descriptors);
    assert_eq!(after.threads, before.threads);
    // malloc may grow a heap or two.
    assert!(after.mappings <= before.mappings + 4, "{before:?} became {after:?}");
}

#[test]
fn leaks() {
    processes(2, making_and_ending_communicators_leaks_nothing);
}

fn descriptor_flags(descriptor: i32) -> i32 {
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) }
}

fn open_descriptors() -> Vec<i32> {
    (0..1024).filter(|&descriptor| descriptor_flags(descriptor) >= 0).collect()
}

#[test]
fn nothing_has_a_name_in_the_file_system_and_nothing_survives_exec() {
    isolated(|| {
        let before = open_descriptors();
        let comms = Comm::all(2);
        ok(comms[0].send(host_alloc(10), 1, 0));
        let mut opened = open_descriptors();
        opened.retain(|descriptor| !before.contains(descriptor));
        assert!(opened.len() >= 4);
        for descriptor in opened {
            // The service thread may have closed it in the meantime.
            let Ok(target) = std::fs::read_link(format!("/proc/self/fd/{descriptor}")) else { continue };
            let target = target.display().to_string();
            assert!(target.starts_with("socket:") || target.starts_with("/memfd:"), "{target}");
            assert_ne!(descriptor_flags(descriptor), 0, "{target} lacks FD_CLOEXEC");
        }

        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let names = sockets.lines().filter_map(|line| line.split_whitespace().nth(7));
        let gxcl_names: Vec<_> = names.filter(|name| name.contains("gxcl")).collect();
        assert!(!gxcl_names.is_empty());
        // A name that starts with @ is in the abstract namespace.
        assert!(gxcl_names.iter().all(|name| name.starts_with('@')));
    });
}

#[test]
fn a_log_that_nobody_reads_does_not_end_the_program() {
    isolated(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::STDERR_FILENO) };
        set_env("GXCL_DEBUG", "INFO");
        processes(2, |comm| comm.assert_sums(10));
    });
}
