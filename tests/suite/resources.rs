//! What the library takes from its process.

use crate::support::call::{Call, MOVING, REDUCING};
use crate::support::*;
use gxcl::ElementType;

pub fn steady_state_allocates_nothing(comm: Comm) {
    let (own, lent) = (vec![0f32; 400_000].leak(), host_alloc::<f32>(400_000));
    let (mut bytes, mut more, counts) = (vec![0; 200_000], vec![0; 200_000], vec![100; comm.ranks]);
    let (next, previous) = ((comm.rank + 1) % comm.ranks, (comm.rank + comm.ranks - 1) % comm.ranks);
    let mut turn = |late: bool| {
        for count in [1, 5000, 200_000] {
            // A late rank sends the others to sleep.
            sleep_ms(if late && comm.rank == 0 { 5 } else { 0 });
            ok(comm.sum(&mut own[..count]));
            ok(comm.sum(&mut lent[..2 * count]));
            ok(comm.broadcast(&mut bytes[..count], 1));
            let (from, to) = (bytes.as_ptr().cast(), more.as_mut_ptr().cast());
            ok(unsafe {
                gxclAlltoAllv(from, counts.as_ptr(), null(), to, counts.as_ptr(), null(), U8, comm.raw, null_mut())
            });
            ok(group(|| {
                ok(comm.send(&bytes[..count], next, 0));
                ok(comm.recv(&mut more[..count], previous, 0));
                ok(comm.barrier());
            }));
        }
    };
    (0..20).for_each(|_| turn(true));
    // A rank that the machine holds up for tens of milliseconds is probed, which may allocate.
    let allocations = [(); 4].map(|()| {
        let before = malloc::count();
        (0..20).for_each(|index| turn(index % 10 == 0));
        malloc::count() - before
    });
    assert!(allocations.contains(&0), "{allocations:?}");
    ok(comm.barrier());
}

#[test]
fn allocations() {
    processes(2, steady_state_allocates_nothing);
    processes(3, steady_state_allocates_nothing);
}

pub fn a_long_wait_takes_under_two_percent_of_a_core(comm: Comm) {
    let cpu_time = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let before = cpu_time();
    if comm.rank == 0 {
        sleep_ms(5000);
        ok(comm.send(&[1], 2, 0));
    } else if comm.rank == 2 {
        ok(comm.recv_any(&mut [0], 0, &mut 0));
    }
    ok(comm.barrier());
    let used = cpu_time() - before;
    assert!(used < Duration::from_millis(100), "{used:?}");
}

#[test]
fn waiting() {
    processes(3, a_long_wait_takes_under_two_percent_of_a_core);
}

#[test]
fn memory_stays_under_16_mib_at_eight_ranks() {
    // Shared pages count in full for every rank that has touched them.
    let resident = || {
        unsafe { libc::malloc_trim(0) };
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB")?.trim().parse::<usize>().ok())
        };
        (field("RssAnon:").unwrap() + field("RssShmem:").unwrap()) << 10
    };
    let job = unique_name();
    let start = |rank| {
        Child::spawn(|| {
            place_in(&job, rank, 8);
            // So that the test's own buffers go back to the system when they are freed.
            unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10) };
            let before = resident();
            let comm = Comm::from_env();
            REDUCING
                .into_iter()
                .chain(MOVING)
                .for_each(|kind| Call::new(kind, ElementType::F32, 500_000, 1).check(comm));
            comm.assert_sums(16 << 20);
            crate::transfers::every_pair_exchanges_every_size(comm);
            let grown = resident() - before;
            assert!((4 << 20..16 << 20).contains(&grown), "{grown}");
        })
    };
    (0..8).map(start).collect::<Vec<_>>().into_iter().for_each(Child::join);
}

/// Descriptors, threads and mappings.
fn footprint() -> [usize; 3] {
    let entries = |folder| std::fs::read_dir(folder).unwrap().count();
    let sample = |_| {
        sleep_ms(200);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        [entries("/proc/self/fd"), entries("/proc/self/task"), maps.lines().count()]
    };
    // The service thread closes a rendezvous a moment after the ranks are through, and a heartbeat's connection after 2 s.
    (0..16).map(sample).min().unwrap()
}

pub fn cycles_leave_nothing_behind(parent: Comm) {
    let cycle = |turn: usize| {
        let mut id = unique_id().internal.map(|byte| byte as u8);
        ok(parent.broadcast(&mut id, turn % 2));
        let comm = Comm::begin(gxclUniqueId { internal: id.map(|byte| byte as _) }, parent.rank, 2);
        ok(comm.status_after(gxclInProgress));
        let (child, values) = (parent.split(0, 0).unwrap(), host_alloc::<f32>(100_000));
        (0..2).for_each(|_| ok(child.sum(values)));
        ok(group(|| (ok(child.send(&[], 1 - child.rank, 0)), ok(child.recv(&mut [], 1 - child.rank, 0))).1));
        ok(parent.barrier());
        ok(unsafe { gxclHostFree(values.as_mut_ptr().cast()) });
        child.destroy();
        ok([gxclCommDestroy, gxclCommAbort][turn / 2 % 2](comm.raw));
    };
    (0..10).for_each(cycle);
    let before = footprint();
    (0..500).for_each(cycle);
    let after = footprint();
    // malloc may grow a heap or two.
    assert!(after[..2] == before[..2] && after[2] <= before[2] + 4, "{before:?} became {after:?}");
}

#[test]
fn cycles() {
    processes(2, cycles_leave_nothing_behind);
}

#[test]
fn nothing_has_a_name_in_the_file_system_and_nothing_survives_exec() {
    let descriptors =
        || -> Vec<i32> { (0..1024).filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0).collect() };
    isolated(|| {
        let before = descriptors();
        let comms = Comm::all(2);
        ok(comms[0].send(host_alloc(10), 1, 0));
        let opened: Vec<_> = descriptors().into_iter().filter(|fd| !before.contains(fd)).collect();
        assert!(opened.len() >= 4);
        for (fd, target) in
            opened.iter().filter_map(|fd| Some((fd, std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()?)))
        {
            let target = target.display().to_string();
            assert!(target.starts_with("socket:") || target.starts_with("/memfd:"), "{target}");
            assert_ne!(unsafe { libc::fcntl(*fd, libc::F_GETFD) }, 0, "{target}");
        }
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let names: Vec<_> = sockets
            .lines()
            .filter_map(|line| line.split_whitespace().nth(7))
            .filter(|it| it.contains("gxcl"))
            .collect();
        assert!(!names.is_empty() && names.iter().all(|name| name.starts_with('@')));
    });
}

#[test]
fn a_log_that_nobody_reads_does_not_end_the_program() {
    isolated(|| {
        let writer = std::io::pipe().unwrap().1;
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&writer), 2) };
        set_env("GXCL_DEBUG", "INFO");
        processes(2, |comm| comm.assert_sums(10));
    });
}
