//! Buffers that peers read in place.

use crate::support::call::{Call, Kind, MOVING, REDUCING};
use crate::support::*;
use gxcl::ElementType;

/// Read-only mappings of `gxclHostAlloc` memory, which only a borrower makes.
fn borrowed_regions() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("gxcl-host-alloc") && line.contains("r--s")).count()
}

fn check_all(comm: Comm, lends: bool) {
    let bytes = Call::new(Kind::AlltoAll, ElementType::F32, 300_007, 0).memory_needed(comm.ranks);
    let memory = if lends { host_alloc(bytes) } else { vec![0; bytes].leak() };
    for (seed, count) in [1000, 100_000, 131_072, 300_007].into_iter().enumerate() {
        for (kind, in_place) in REDUCING.into_iter().chain(MOVING).flat_map(|kind| [(kind, false), (kind, true)]) {
            Call { in_place, ..Call::new(kind, ElementType::F32, count, seed) }.check_in(comm, memory);
        }
    }
}

#[test]
fn peers_read_in_place_and_get_the_same_bits() {
    type Runner = fn(usize, fn(Comm));
    let runners: [Runner; 2] = [processes, threads];
    for run in runners {
        for ranks in [2, 3] {
            run(ranks, |comm| {
                check_all(comm, true);
                assert!(borrowed_regions() >= comm.ranks - 1);
            });
        }
    }
}

#[test]
fn any_mix_with_malloc_is_correct() {
    for (ranks, lenders) in [(2, 0b01), (3, 0b110), (5, 0b10010)] {
        processes(ranks, |comm| check_all(comm, lenders >> comm.rank & 1 == 1));
    }
}

#[test]
fn only_one_of_a_ranks_buffers_need_be_lent() {
    const COUNT: usize = 700_000;
    processes(2, |comm| {
        let (lent, own) = (host_alloc::<f32>(COUNT), &mut vec![0f32; COUNT][..]);
        for turn in 0..8 {
            let (send, recv) =
                if turn >> comm.rank & 1 == 0 { (&mut *lent, &mut *own) } else { (&mut *own, &mut *lent) };
            send.fill((turn + comm.rank) as f32);
            ok(unsafe {
                gxclAllReduce(send.as_ptr().cast(), recv.as_mut_ptr().cast(), COUNT, F32, SUM, comm.raw, null_mut())
            });
            assert!(recv.iter().all(|&sum| sum == (2 * turn + 1) as f32));
        }
    });
}

#[test]
fn a_root_may_reuse_or_free_its_buffer_as_soon_as_the_call_returns() {
    processes(3, |comm| {
        for turn in 1..30u8 {
            let bytes = host_alloc::<u8>(500_000);
            if comm.rank == 0 {
                bytes.fill(turn);
            } else {
                sleep_ms(u64::from(turn % 3));
            }
            ok(comm.broadcast(bytes, 0));
            assert!(bytes.iter().all(|&byte| byte == turn));
            bytes.fill(0);
            ok(unsafe { gxclHostFree(bytes.as_mut_ptr().cast()) });
        }
    });
}

#[test]
fn a_loan_that_its_owner_has_left_is_not_accepted() {
    let aborted = Counter::new();
    processes(2, |comm| {
        let bytes = host_alloc::<u8>(400_000);
        (0..2).for_each(|_| ok(comm.broadcast(bytes, 0)));
        if comm.rank == 1 {
            aborted.wait_for(1);
            return fails(comm.broadcast(bytes, 0), gxclRemoteError, &["rank 0 aborted"]);
        }
        std::thread::spawn(move || (sleep_ms(100), ok(gxclCommAbort({ comm }.raw))));
        assert_ne!(comm.broadcast(bytes, 0), gxclSuccess);
        bytes.fill(0xff);
        aborted.add(1);
    });
}

#[test]
fn where_peers_cannot_open_the_memory_it_is_copied() {
    processes(2, |comm| {
        // With this, /proc/PID/fd is closed to an ordinary user.
        unsafe { (libc::setuid(65534), libc::prctl(libc::PR_SET_DUMPABLE, 0)) };
        ok(comm.barrier());
        check_all(comm, true);
        assert_eq!(borrowed_regions(), 0);
    });
}

#[test]
fn bad_sizes_and_pointers_are_refused() {
    isolated(|| unsafe {
        let mut start = null_mut();
        fails(gxclHostAlloc(null_mut(), 1), gxclInvalidArgument, &["NULL"]);
        fails(gxclHostAlloc(&mut start, usize::MAX), gxclSystemError, &["cannot allocate"]);
        ok(gxclHostAlloc(&mut start, 0));
        fails(gxclHostFree(start.byte_add(1)), gxclInvalidArgument, &["gxclHostAlloc"]);
        ok(gxclHostFree(start));
        fails(gxclHostFree(start), gxclInvalidArgument, &["freed"]);
        ok(gxclHostFree(null_mut()));
    });
}
