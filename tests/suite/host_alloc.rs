//! Buffers from `gxclHostAlloc`, which peers map and read without a copy.

use crate::support::call::{Call, Kind};
use crate::support::cases::of_counts;
use crate::support::*;
use gxcl::ElementType;

/// Counts the read-only mappings of `gxclHostAlloc` memory. A rank makes those only of its peers' buffers.
fn peer_mappings() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("gxcl-host-alloc") && line.contains("r--s")).count()
}

enum Allocator {
    HostAlloc,
    Malloc,
}

/// Checks every collective, at sizes on both sides of the threshold for zero-copy reads.
fn check_collectives(comm: Comm, allocator: Allocator) {
    const LARGEST_COUNT: usize = 300_007;
    let bytes = Call::new(Kind::AlltoAll, ElementType::F32, LARGEST_COUNT, 0).memory_needed(comm.ranks);
    let memory = match allocator {
        Allocator::HostAlloc => host_alloc(bytes),
        Allocator::Malloc => vec![0; bytes].leak(),
    };
    for call in of_counts([1000, 100_000, 131_072, LARGEST_COUNT]) {
        call.check_in(comm, memory);
    }
}

#[test]
fn peers_read_in_place_and_get_the_same_bits() {
    let body = |comm: Comm| {
        check_collectives(comm, Allocator::HostAlloc);
        assert!(peer_mappings() >= comm.ranks - 1);
    };
    for ranks in [2, 3] {
        processes(ranks, body);
        threads(ranks, body);
    }
}

#[test]
fn any_mix_with_malloc_is_correct() {
    let cases: [(usize, &[usize]); 3] = [(2, &[0]), (3, &[1, 2]), (5, &[1, 4])];
    for (ranks, ranks_with_host_alloc) in cases {
        processes(ranks, |comm| {
            let allocator =
                if ranks_with_host_alloc.contains(&comm.rank) { Allocator::HostAlloc } else { Allocator::Malloc };
            check_collectives(comm, allocator);
        });
    }
}

#[test]
fn only_one_of_a_ranks_buffers_need_come_from_host_alloc() {
    const COUNT: usize = 700_000;
    processes(2, |comm| {
        let mapped = host_alloc::<f32>(COUNT);
        let private = vec![0f32; COUNT].leak();
        for round in 0..8 {
            // Each rank follows its own bit of the round's number, so that all combinations occur.
            let input_is_mapped = (round >> comm.rank) & 1 == 0;
            let (input, output) =
                if input_is_mapped { (&mut *mapped, &mut *private) } else { (&mut *private, &mut *mapped) };
            input.fill((round + comm.rank) as f32);
            ok(comm.sum_into(input, output));
            assert_all(output, (2 * round + 1) as f32);
        }
    });
}

#[test]
fn a_root_may_reuse_or_free_its_buffer_as_soon_as_the_call_returns() {
    processes(3, |comm| {
        for round in 1..30u8 {
            let bytes = host_alloc::<u8>(500_000);
            if comm.rank == 0 {
                bytes.fill(round);
            } else {
                sleep_ms(u64::from(round % 3));
            }
            ok(comm.broadcast(bytes, 0));
            assert_all(bytes, round);
            bytes.fill(0);
            ok(unsafe { gxclHostFree(bytes.as_mut_ptr().cast()) });
        }
    });
}

#[test]
fn a_zero_copy_read_is_not_accepted_once_the_owner_has_left_the_call() {
    let aborted = Counter::new();
    processes(2, |comm| {
        let bytes = host_alloc::<u8>(400_000);
        for _ in 0..2 {
            ok(comm.broadcast(bytes, 0));
        }
        if comm.rank == 1 {
            aborted.wait_for(1);
            fails(comm.broadcast(bytes, 0), gxclRemoteError, &["rank 0 aborted"]);
            return;
        }
        std::thread::spawn(move || {
            sleep_ms(100);
            comm.abort();
        });
        assert_ne!(comm.broadcast(bytes, 0), gxclSuccess);
        bytes.fill(0xff);
        aborted.add(1);
    });
}

#[test]
fn where_peers_cannot_open_the_memory_it_is_copied() {
    const NOBODY: libc::uid_t = 65534;
    processes(2, |comm| {
        // An ordinary user cannot open /proc/PID/fd of a process that is not dumpable.
        unsafe {
            libc::setuid(NOBODY);
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
        }
        ok(comm.barrier());
        check_collectives(comm, Allocator::HostAlloc);
        assert_eq!(peer_mappings(), 0);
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
