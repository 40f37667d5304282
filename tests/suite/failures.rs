//! Ranks that disagree, and ranks that go.

use crate::support::*;
use std::ffi::c_void;

pub type Deed = fn(Comm, *mut c_void) -> gxclResult_t;

fn sum(comm: Comm, buffer: *mut c_void, count: usize, datatype: i32, op: i32) -> gxclResult_t {
    unsafe { gxclAllReduce(buffer, buffer, count, datatype, op, comm.raw, null_mut()) }
}

fn broadcast(comm: Comm, buffer: *mut c_void, count: usize, root: i32) -> gxclResult_t {
    unsafe { gxclBcast(buffer, count, F32, root, comm.raw, null_mut()) }
}

/// What most ranks do, what the last does instead, and what the message must say.
pub const MISMATCHES: [(Deed, Deed, [&str; 2]); 9] = [
    (|c, b| sum(c, b, 4, F32, SUM), |c, b| sum(c, b, 5, F32, SUM), ["count 4", "count 5"]),
    (|c, b| sum(c, b, 4, F32, SUM), |c, b| sum(c, b, 200_000, F32, SUM), ["count 4", "count 200000"]),
    (|c, b| sum(c, b, 4, F32, SUM), |c, b| sum(c, b, 0, F32, SUM), ["count 4", "count 0"]),
    (|c, b| sum(c, b, 4, F32, SUM), |c, b| sum(c, b, 4, I32, SUM), ["float32", "int32"]),
    (|c, b| sum(c, b, 4, F32, SUM), |c, b| sum(c, b, 4, F32, MAX), ["sum", "max"]),
    (|c, b| sum(c, b, 4, F32, SUM), |c, _| c.barrier(), ["AllReduce", "Barrier"]),
    (|c, b| broadcast(c, b, 4, 0), |c, b| broadcast(c, b, 4, c.rank as i32), ["root 0", "Broadcast"]),
    (|c, b| broadcast(c, b, 200_000, 0), |c, b| broadcast(c, b, 4, 0), ["count 4", "count 200000"]),
    (|c, b| broadcast(c, b, 4, c.ranks as i32 - 1), |c, b| broadcast(c, b, 4, 0), ["root 0", "Broadcast"]),
];

#[test]
fn every_rank_learns_of_a_mismatch_and_none_accepts_data() {
    let ways_to_learn: [fn(Comm) -> gxclResult_t; 3] =
        [Comm::barrier, |comm| gxclCommFinalize(comm.raw), |comm| comm.status_after(gxclSuccess)];
    for (usual, odd, words) in MISMATCHES {
        for (ranks, learn) in [2, 3].into_iter().flat_map(|ranks| ways_to_learn.map(|learn| (ranks, learn))) {
            processes(ranks, |comm| {
                let mut values = vec![comm.rank as f32 + 1.0; 200_000];
                let result = (if comm.rank + 1 == ranks { odd } else { usual })(comm, values.as_mut_ptr().cast());
                let result = if result == gxclSuccess { learn(comm) } else { result };
                fails(result, gxclInvalidUsage, &[words[0], words[1], &format!("rank {}", ranks - 1)]);
                assert!(values.iter().all(|&value| value == comm.rank as f32 + 1.0));
                fails(comm.barrier(), gxclInvalidUsage, &words);
                comm.destroy();
            });
        }
    }
}

#[test]
pub fn a_long_run_of_empty_calls_neither_waits_nor_hides_a_mismatch() {
    isolated(|| {
        let comms = Comm::all(2);
        comms.iter().for_each(|comm| (0..1000).for_each(|_| ok(comm.sum(&mut []))));
        ok(group(|| comms.iter().for_each(|comm| ok(comm.barrier()))));
        (0..1000).for_each(|_| ok(comms[0].sum(&mut [])));
        fails(comms[1].barrier(), gxclInvalidUsage, &["out of step", "Barrier", "count 0"]);
    });
}

#[test]
fn moves_agree_on_bytes_and_not_on_types() {
    processes(2, |comm| {
        let mut value = [comm.rank as i32 + 5];
        let (count, datatype) = [(1, I32), (4, U8)][comm.rank];
        ok(unsafe { gxclBcast(value.as_mut_ptr().cast(), count, datatype, 1, comm.raw, null_mut()) });
        assert_eq!(value, [6]);
    });
}

#[test]
fn variable_counts_must_agree_too() {
    processes(3, |comm| unsafe {
        let (child, mut memory) = (comm.split(0, 0).unwrap(), [0u8; 64]);
        let (send, recv, ones) = (memory.as_mut_ptr().cast(), memory.as_mut_ptr().add(32).cast(), [1; 3]);
        let odd = if comm.rank == 2 { [1, 4, 1] } else { ones };
        let result = gxclAlltoAllv(send, ones.as_ptr(), null(), recv, odd.as_ptr(), null(), U8, comm.raw, null_mut());
        fails(result, gxclInvalidUsage, &["rank 1 sends 1 bytes to rank 2, which expects 4"]);
        let odd = if comm.rank == 2 { [2, 1, 3] } else { [1, 2, 3] };
        fails(
            gxclAllGatherv(send, recv, odd.as_ptr(), null(), U8, child.raw, null_mut()),
            gxclInvalidUsage,
            &["AllGatherv", "rank 2"],
        );
    });
}

#[test]
fn a_rank_may_finish_first_and_fails_only_the_calls_that_need_it() {
    for destroys in [true, false] {
        processes(3, |comm| {
            let mut byte = [comm.rank as u8];
            ok(comm.broadcast(&mut byte, 2));
            if comm.rank == 2 {
                return if destroys {
                    comm.destroy()
                };
            }
            sleep_ms(50 * comm.rank as u64);
            ok(comm.status());
            ok(if comm.rank == 0 { comm.recv_any(&mut byte, 0, &mut 0) } else { comm.send(&[9], 0, 0) });
            assert_eq!(byte, [[9], [2]][comm.rank]);
            fails(comm.barrier(), gxclRemoteError, &["rank 2", if destroys { "destroyed" } else { "ended" }]);
            fails(comm.status(), gxclRemoteError, &["rank 2"]);
        });
    }
}

#[test]
pub fn the_blame_follows_the_chain_and_does_not_wait_for_a_late_rank() {
    let told = Counter::new();
    processes(4, |comm| match comm.rank {
        0 => told.wait_for(2),
        1 => (fails(comm.recv(&mut [0], 2, 0), gxclRemoteError, &["process of rank 3"]), told.add(1)).1,
        2 => (fails(comm.barrier(), gxclRemoteError, &["process of rank 3"]), told.add(1)).1,
        _ => {}
    });
}

#[test]
pub fn a_failure_that_only_the_status_shows_reaches_the_ranks_that_wait() {
    let told = Counter::new();
    processes(3, |comm| {
        let result = match comm.rank {
            0 => (ok(comm.send(&[0; 8], 1, 0)), comm.status_after(gxclSuccess)).1,
            _ => comm.recv(&mut [0; 4], 0, 0),
        };
        fails(result, gxclInvalidUsage, &["8 bytes", "4 bytes"]);
        told.add(1);
        told.wait_for(3);
    });
}

#[test]
pub fn a_receive_from_any_source_fails_when_nobody_is_left() {
    processes(3, |comm| {
        if comm.rank == 0 {
            fails(comm.recv_any(&mut [0], 0, &mut 0), gxclRemoteError, &["no rank is left"]);
        }
    });
}

#[test]
pub fn a_death_is_noticed_although_a_forked_child_lives_on() {
    let noticed = Counter::new();
    processes(2, |comm| {
        if comm.rank == 0 {
            fails(comm.barrier(), gxclRemoteError, &["rank 1"]);
            noticed.add(1);
        } else if unsafe { libc::fork() } == 0 {
            noticed.wait_for(1);
        }
    });
}

#[test]
fn a_death_before_a_split_is_noticed() {
    processes(3, |comm| {
        if comm.rank != 1 {
            fails(unsafe { gxclCommSplit(comm.raw, 0, 0, &mut null_mut(), null_mut()) }, gxclRemoteError, &["rank 1"]);
        }
    });
}

#[test]
pub fn a_death_in_the_middle_of_a_split_is_noticed() {
    processes(2, |comm| {
        // Rank 1 gets through the split's exchanges, but has no descriptor to dial the new root with.
        ok(comm.barrier());
        if comm.rank == 1 {
            unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 16, rlim_max: 16 }) };
            while unsafe { libc::dup(2) } >= 0 {}
        }
        let result = unsafe { gxclCommSplit(comm.raw, 0, 0, &mut null_mut(), null_mut()) };
        fails(result, [gxclRemoteError, gxclSystemError][comm.rank], &["rank 1"]);
    });
}
