//! The survivors learn which ranks have failed, and make a communicator without them.

use crate::status::wait_until_own_status_shows;
use crate::support::*;
use std::ffi::c_int;

#[test]
fn shrink_checks_its_list_and_leaves_a_healthy_parent_usable() {
    on_each_transport(|_| {
        processes(4, |comm| {
            let own = comm.rank as c_int;
            let other = comm.next() as c_int;
            let assert_refused = |excluded: &[c_int], flags, word| {
                fails(comm.try_shrink(excluded, flags).unwrap_err(), gxclInvalidArgument, &[word]);
            };
            assert_refused(&[], GXCL_SHRINK_ABORT, "empty");
            assert_refused(&[own], GXCL_SHRINK_ABORT, "this rank");
            assert_refused(&[4], GXCL_SHRINK_ABORT, "range");
            assert_refused(&[-1], GXCL_SHRINK_ABORT, "range");
            assert_refused(&[other, other], GXCL_SHRINK_ABORT, "twice");
            assert_refused(&[other], 2, "flags");

            // The even ranks exclude the odd ones and the other way round. The order within a list does not matter.
            let excluded = [comm.next() as c_int, comm.previous() as c_int];
            for _ in 0..2 {
                let half = comm.shrink(&excluded);
                assert_eq!(half.rank, comm.rank / 2);
                assert_eq!(half.ranks, 2);
                half.assert_sums(100_000);
                assert_eq!(half.shrink(&[half.next() as c_int]).ranks, 1);
                comm.assert_sums(10);
            }
        })
    });
}

fn barrier_on_all(comms: &[Comm]) {
    ok(group(|| {
        for comm in comms {
            ok(comm.barrier());
        }
    }));
}

#[test]
fn one_thread_shrinks_and_splits_many_ranks_in_a_group() {
    on_each_transport(|_| {
        let comms = Comm::all(4);
        comms[0].abort();
        let mut excluded = 0;
        let mut handles = [null_mut(); 3];
        ok(group(|| {
            for (comm, handle) in comms[1..].iter().zip(&mut handles) {
                ok(unsafe { gxclCommShrink(comm.raw, &mut excluded, 1, handle, null_mut(), GXCL_SHRINK_ABORT) });
            }
        }));
        let smaller = handles.map(Comm::of);
        barrier_on_all(&smaller);
        fails(comms[1].barrier(), gxclInvalidUsage, &["revoked"]);

        for comm in smaller {
            comm.revoke();
        }
        let mut handles = [null_mut(); 3];
        ok(group(|| {
            for (comm, handle) in smaller.iter().zip(&mut handles) {
                ok(unsafe { gxclCommSplit(comm.raw, comm.rank as c_int / 2, 0, handle, null_mut()) });
            }
        }));
        let halves = handles.map(Comm::of);
        assert_eq!(halves.map(|comm| comm.ranks), [2, 2, 1]);
        barrier_on_all(&halves);
    });
}

#[test]
fn a_shrink_that_keeps_a_dead_rank_names_it_and_can_be_tried_again() {
    on_each_transport(|_| {
        for also_dead in [1, 3] {
            processes(5, |comm| {
                if comm.rank == 0 || comm.rank as c_int == also_dead {
                    return;
                }
                fails(comm.try_shrink(&[0], 0).unwrap_err(), gxclRemoteError, &[&format!("rank {also_dead}")]);
                assert!(comm.failed_ranks().contains(&also_dead), "{}", last_error());
                comm.shrink(&[0, also_dead]).assert_sums(10);
            });
        }
    });
}

#[test]
fn lists_that_differ_are_invalid_usage() {
    on_each_transport(|_| {
        let failed = Counter::new();
        processes(4, |comm| {
            // A revoked communicator must still answer its peers.
            comm.revoke();
            if comm.rank < 2 {
                let failure = comm.try_shrink(&[2 + comm.rank as c_int], 0).unwrap_err();
                fails(failure, gxclInvalidUsage, &["rank 0", "rank 1", "same list"]);
                failed.add(1);
            }
            failed.wait_for(2);
        })
    });
}

#[test]
fn polling_finds_the_failed_ranks_and_writes_no_more_than_the_capacity() {
    on_each_transport(|_| {
        processes(4, |comm| unsafe {
            if comm.rank != 1 {
                return;
            }
            let mut count = 0;
            while count < 3 {
                ok(gxclCommGetFailedRanks(comm.raw, null_mut(), 0, &mut count));
            }
            let mut ranks = [-1; 2];
            ok(gxclCommGetFailedRanks(comm.raw, ranks.as_mut_ptr(), 1, &mut count));
            assert_eq!(ranks, [0, -1]);
            assert_eq!(count, 3);
            fails(gxclCommGetFailedRanks(comm.raw, null_mut(), 1, &mut count), gxclInvalidArgument, &["NULL"]);
            fails(gxclCommSetTimeout(comm.raw, -1), gxclInvalidArgument, &["range"]);
            ok(comm.status());
        })
    });
}

#[test]
fn abort_of_the_parent_frees_a_shrink() {
    on_each_transport(|_| {
        let comm = Comm::all(3)[1];
        let blocked = std::thread::spawn(move || comm.try_shrink(&[2], 0).unwrap_err());
        wait_until_own_status_shows("rank 1: in CommShrink");
        comm.abort();
        fails(blocked.join().unwrap(), gxclInvalidUsage, &["on rank 1", "aborted"]);
    });
}

#[test]
fn a_non_blocking_shrink_shows_on_the_parent_and_outlives_it() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        let mut excluded = 2;
        let mut handles = [null_mut(); 2];
        let mut start_shrink = |rank: usize| unsafe {
            gxclCommShrink(comms[rank].raw, &mut excluded, 1, &mut handles[rank], &mut config(0), GXCL_SHRINK_ABORT)
        };
        assert_eq!(start_shrink(0), gxclInProgress);
        assert_eq!(comms[0].status(), gxclInProgress);
        comms[0].destroy();
        assert!(matches!(start_shrink(1), gxclInProgress | gxclSuccess));
        ok(comms[1].status_after(gxclInProgress));
        for handle in handles {
            ok(Comm::of(handle).status_after(gxclInProgress));
        }
    });
}
