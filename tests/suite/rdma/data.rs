//! Data arrives intact over RDMA, and memory is registered only where that is safe.

use super::traffic::{limit_locked_memory, over_rdma};
use crate::exchange::patterns::check_random_exchanges;
use crate::support::call::{Call, Kind};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::ElementType;
use std::ffi::c_void;

fn conforms(ranks: usize) {
    let calls: Vec<_> = of_every_type_and_operator().chain(of_every_size(70_000)).collect();
    let traffic = over_rdma(|| {
        processes(ranks, |comm| {
            for call in &calls {
                call.check(comm);
            }
            comm.destroy();
        });
    });
    let all_reduces = calls.iter().filter(|call| call.kind == Kind::AllReduce);
    traffic.assert_over_rdma(all_reduces.map(|call| ranks * call.count * call.element.bytes()).sum());
}

#[test]
#[ignore = "rdma tier"]
fn two_ranks_conform() {
    conforms(2);
}

#[test]
#[ignore = "rdma tier"]
fn three_ranks_conform() {
    conforms(3);
}

#[test]
#[ignore = "rdma tier"]
fn exchanges_arrive() {
    let traffic = over_rdma(|| processes(3, |comm| check_random_exchanges(comm, 24)));
    traffic.assert_over_rdma(8 * MIB);
}

#[test]
#[ignore = "rdma tier"]
fn a_buffer_beyond_the_limit_of_locked_memory_is_copied() {
    let traffic = over_rdma(|| {
        limit_locked_memory(4 * MIB);
        processes(2, |comm| {
            Call::new(Kind::Broadcast, ElementType::U8, 4 * MIB, 0).check_in(comm, host_alloc(9 * MIB));
            comm.destroy();
        });
    });
    traffic.assert_over_rdma(4 * MIB);
    assert!(traffic.log.contains("is copied for RDMA"), "{traffic:?}");
}

#[test]
#[ignore = "rdma tier"]
fn a_message_may_exceed_the_ports_largest() {
    const LARGEST_SOFT_ROCE_MESSAGE: usize = 8 * MIB;
    const BYTES: usize = LARGEST_SOFT_ROCE_MESSAGE + 3 * MIB + 7;
    let traffic = over_rdma(|| {
        processes(2, |comm| {
            let sent = message(3, BYTES);
            for buffer in [vec![0; BYTES].leak(), host_alloc(BYTES)] {
                if comm.rank == 0 {
                    buffer.copy_from_slice(&sent);
                }
                ok(comm.transfer(buffer, 0, 1));
                assert!(*buffer == *sent);
            }
            comm.destroy();
        })
    });
    traffic.assert_over_rdma(2 * BYTES);
}

fn pinned_bytes() -> usize {
    memory_size("self", "VmPin")
}

/// Maps 1 MiB of fresh pages.
fn map_pages(address: *mut c_void, extra_flags: i32) -> *mut c_void {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    unsafe { libc::mmap(address, MIB, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | extra_flags, -1, 0) }
}

/// Checks a broadcast in the 1 MiB at `start`.
fn check_broadcast(comm: Comm, start: *mut c_void, seed: usize) {
    let buffer = unsafe { std::slice::from_raw_parts_mut(start.cast(), MIB) };
    buffer.copy_from_slice(&message(seed + comm.rank, MIB));
    ok(comm.broadcast(buffer, 0));
    assert!(*buffer == *message(seed, MIB), "{seed}");
    // The call is complete, so the network card must have stopped reading the buffer.
    buffer.fill(0);
}

#[test]
#[ignore = "rdma tier"]
fn a_buffer_is_pinned_only_while_the_program_has_it_registered() {
    over_rdma(|| {
        processes(2, |comm| {
            let start = map_pages(null_mut(), 0);
            check_broadcast(comm, start, 0);
            let pinned_without_buffer = pinned_bytes();
            for seed in [2, 4] {
                let mut handle = null_mut();
                ok(unsafe { gxclCommRegister(comm.raw, start, MIB, &mut handle) });
                check_broadcast(comm, start, seed);
                let pinned_buffer = if comm.rank == 0 { MIB } else { 0 };
                assert_eq!(pinned_bytes(), pinned_without_buffer + pinned_buffer);
                ok(gxclCommDeregister(comm.raw, handle));
                // A stale registration would go on sending the pages that this replaces.
                assert_eq!(map_pages(start, libc::MAP_FIXED), start);
                check_broadcast(comm, start, seed + 10);
                assert_eq!(pinned_bytes(), pinned_without_buffer);
            }
            comm.destroy();
            assert_eq!(pinned_bytes(), 0);
        })
    });
}

#[test]
#[ignore = "rdma tier"]
fn an_idle_rank_sleeps_and_is_woken() {
    over_rdma(|| {
        processes(2, |comm| {
            comm.assert_sums(1);
            let before = read_clock(libc::CLOCK_THREAD_CPUTIME_ID);
            if comm.rank == 1 {
                sleep_ms(4000);
            }
            comm.assert_sums(1);
            let used = read_clock(libc::CLOCK_THREAD_CPUTIME_ID) - before;
            assert!(used < Duration::from_secs(2), "{used:?}");
            comm.destroy();
        })
    });
}
