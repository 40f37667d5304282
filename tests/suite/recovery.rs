//! Revoke, the failed ranks, shrink and grow.

use crate::support::*;
use gxcl::{Communicator, ErrorKind, Operator};
use std::ffi::c_int;
use std::io::{Read, Write};

fn grow(comm: gxclComm_t, ranks: c_int, id: Option<&gxclUniqueId>, rank: c_int) -> Result<Comm, gxclResult_t> {
    let mut raw = null_mut();
    match unsafe { gxclCommGrow(comm, ranks, id.map_or(null(), std::ptr::from_ref), rank, &mut raw, null_mut()) } {
        gxclSuccess => Ok(Comm::of(raw)),
        failure => Err(failure),
    }
}

fn id_of(comm: Comm) -> gxclUniqueId {
    let mut id = gxclUniqueId { internal: [0; 128] };
    ok(unsafe { gxclCommGetUniqueId(comm.raw, &mut id) });
    id
}

fn is_waiting(words: &str) -> bool {
    gxcl::host::status_of(std::process::id()).unwrap().unwrap().contains(words)
}

#[test]
fn revoke_frees_a_blocked_call_and_leaves_split_shrink_and_destroy() {
    on_each_transport(|_| {
        processes(3, |comm| {
            if comm.rank == 0 {
                let blocked = std::thread::spawn(move || comm.recv_any(&mut [0], 0, &mut 0));
                while !is_waiting("rank 0: in Recv") {}
                fails(gxclCommRevoke(comm.raw, 1), gxclInvalidArgument, &["flags"]);
                ok(gxclCommRevoke(comm.raw, GXCL_REVOKE_DEFAULT));
                fails(blocked.join().unwrap(), gxclInvalidUsage, &["revoked"]);
            } else {
                fails(comm.barrier(), gxclRemoteError, &["rank 0 revoked"]);
                ok(gxclCommRevoke(comm.raw, GXCL_REVOKE_DEFAULT));
            }
            ok(comm.status());
            assert_eq!(comm.failed_ranks(), []);
            fails(comm.barrier(), gxclInvalidUsage, &["revoked"]);
            fails(gxclCommFinalize(comm.raw), gxclInvalidUsage, &["revoked"]);
            let reversed = comm.split(0, -(comm.rank as c_int)).unwrap();
            assert_eq!(reversed.rank, 2 - comm.rank);
            reversed.assert_sums(1000);
            (comm.rank > 0).then(|| comm.shrink(&[0]).assert_sums(1000));
            comm.destroy();
        })
    });
}

#[test]
fn revoke_and_abort_free_a_non_blocking_call() {
    on_each_transport(|_| {
        let id = unique_id();
        let comms = [0, 1, 2].map(|rank| Comm::begin(id, rank, 3));
        comms.iter().for_each(|comm| ok(comm.status_after(gxclInProgress)));
        (0..2).for_each(|rank| assert_eq!(comms[rank].barrier(), gxclInProgress));
        ok(gxclCommRevoke(comms[0].raw, GXCL_REVOKE_DEFAULT));
        ok(comms[0].status_after(gxclInProgress));
        fails(comms[1].status_after(gxclInProgress), gxclRemoteError, &["rank 0 revoked"]);
        let smaller = [0, 1].map(|rank| {
            let mut raw = null_mut();
            let result = unsafe { gxclCommShrink(comms[rank].raw, &mut 2, 1, &mut raw, null_mut(), 0) };
            assert!(matches!(result, gxclInProgress | gxclSuccess));
            Comm::of(raw)
        });
        smaller.iter().for_each(|comm| ok(comm.status_after(gxclInProgress)));
        assert_eq!(smaller[0].barrier(), gxclInProgress);
        comms.iter().chain(&smaller).for_each(|comm| ok(gxclCommAbort(comm.raw)));
    });
}

#[test]
fn shrink_checks_its_list_and_leaves_a_sound_parent_sound() {
    on_each_transport(|_| {
        processes(4, |comm| {
            let (own, other) = (comm.rank as c_int, (comm.rank as c_int + 1) % 4);
            for (list, word) in
                [(&[][..], "empty"), (&[own], "this rank"), (&[4], "range"), (&[-1], "range"), (&[other; 2], "twice")]
            {
                fails(comm.try_shrink(list, GXCL_SHRINK_ABORT).unwrap_err(), gxclInvalidArgument, &[word]);
            }
            fails(comm.try_shrink(&[other], 2).unwrap_err(), gxclInvalidArgument, &["flags"]);
            for _ in 0..2 {
                let half = comm.shrink(&[[1, 3], [2, 0], [3, 1], [0, 2]][comm.rank]);
                assert_eq!((half.rank, half.ranks), (comm.rank / 2, 2));
                half.assert_sums(100_000);
                assert_eq!(half.shrink(&[1 - half.rank as c_int]).ranks, 1);
                comm.assert_sums(10);
            }
        })
    });
}

#[test]
fn one_thread_shrinks_and_splits_many_ranks_in_a_group() {
    on_each_transport(|_| {
        let (comms, mut smaller) = (Comm::all(4), [null_mut(); 3]);
        ok(gxclCommAbort(comms[0].raw));
        let shrink =
            |(comm, raw): (&Comm, &mut gxclComm_t)| unsafe { gxclCommShrink(comm.raw, &mut 0, 1, raw, null_mut(), 1) };
        ok(group(|| comms[1..].iter().zip(&mut smaller).map(shrink).for_each(ok)));
        ok(group(|| smaller.iter().for_each(|&raw| ok(Comm::of(raw).barrier()))));
        fails(comms[1].barrier(), gxclInvalidUsage, &["revoked"]);

        let mut halves = [null_mut(); 3];
        smaller.iter().for_each(|&raw| ok(gxclCommRevoke(raw, 0)));
        ok(group(|| {
            (0..3).for_each(|rank| {
                ok(unsafe { gxclCommSplit(smaller[rank], rank as c_int / 2, 0, &mut halves[rank], null_mut()) })
            })
        }));
        assert_eq!(halves.map(|raw| Comm::of(raw).ranks), [2, 2, 1]);
        ok(group(|| halves.iter().for_each(|&raw| ok(Comm::of(raw).barrier()))));
    });
}

#[test]
fn a_shrink_that_keeps_a_dead_rank_names_it_and_can_be_tried_again() {
    on_each_transport(|_| {
        for second in [1, 3] {
            processes(5, |comm| {
                if comm.rank != 0 && comm.rank != second {
                    fails(comm.try_shrink(&[0], 0).unwrap_err(), gxclRemoteError, &[&format!("rank {second}")]);
                    assert!(comm.failed_ranks().contains(&(second as c_int)), "{}", last_error());
                    comm.shrink(&[0, second as c_int]).assert_sums(10);
                }
            });
        }
    });
}

#[test]
fn lists_that_differ_are_invalid_usage() {
    on_each_transport(|_| {
        let told = Counter::new();
        processes(4, |comm| {
            // Peers must go on hearing from a communicator that has ended its calls.
            ok(gxclCommRevoke(comm.raw, GXCL_REVOKE_DEFAULT));
            if comm.rank < 2 {
                let failure = comm.try_shrink(&[2 + comm.rank as c_int], 0).unwrap_err();
                fails(failure, gxclInvalidUsage, &["rank 0", "rank 1", "same list"]);
                told.add(1);
            }
            told.wait_for(2);
        })
    });
}

#[test]
fn polling_finds_the_failed_ranks_which_fit_any_capacity() {
    on_each_transport(|_| {
        processes(4, |comm| unsafe {
            let (mut ranks, mut count) = ([-1; 2], 0);
            while comm.rank == 1 && count < 3 {
                ok(gxclCommGetFailedRanks(comm.raw, null_mut(), 0, &mut count));
            }
            if comm.rank == 1 {
                ok(gxclCommGetFailedRanks(comm.raw, ranks.as_mut_ptr(), 1, &mut count));
                assert_eq!((ranks, count), ([0, -1], 3));
                fails(gxclCommGetFailedRanks(comm.raw, null_mut(), 1, &mut count), gxclInvalidArgument, &["NULL"]);
                fails(gxclCommSetTimeout(comm.raw, -1), gxclInvalidArgument, &["range"]);
                ok(comm.status());
            }
        })
    });
}

#[test]
fn grow_keeps_the_ranks_and_adds_newcomers() {
    on_each_transport(|_| {
        let (reader, writer) = std::io::pipe().unwrap();
        let newcomers = [2, 3].map(|rank| {
            Child::spawn(|| {
                let mut id = [0; 128];
                (&reader).read_exact(&mut id).unwrap();
                fails(grow(null_mut(), 4, None, rank).unwrap_err(), gxclInvalidArgument, &["id"]);
                grow(null_mut(), 4, Some(&gxclUniqueId { internal: id.map(|byte| byte as _) }), rank)
                    .unwrap()
                    .assert_sums(100_000);
            })
        });
        processes(2, |comm| {
            let id = (comm.rank == 1).then(|| id_of(comm));
            if let Some(mut id) = id {
                (&writer).write_all(&id.internal.map(|byte| byte as u8).repeat(2)).unwrap();
                fails(unsafe { gxclCommGetUniqueId(comm.raw, &mut id) }, gxclInvalidUsage, &["not been used"]);
            }
            fails(grow(comm.raw, 2, id.as_ref(), -1).unwrap_err(), gxclInvalidArgument, &["new total"]);
            fails(grow(comm.raw, 4, id.as_ref(), 0).unwrap_err(), gxclInvalidArgument, &["-1"]);
            let larger = grow(comm.raw, 4, id.as_ref(), -1).unwrap();
            assert_eq!((larger.rank, larger.ranks), (comm.rank, 4));
            larger.assert_sums(100_000);
            comm.assert_sums(1);
            id_of(comm);
            fails(grow(comm.raw, 3, None, -1).unwrap_err(), gxclInvalidUsage, &["different unique ids"]);
        });
        newcomers.into_iter().for_each(Child::join);
    });
}

#[test]
fn a_newcomer_that_never_comes_is_named_and_the_others_go_on() {
    processes(2, |comm| {
        set_env("GXCL_INIT_TIMEOUT_MS", 300);
        for _ in 0..2 {
            let id = (comm.rank == 0).then(|| id_of(comm));
            fails(grow(comm.raw, 3, id.as_ref(), -1).unwrap_err(), gxclTimeout, &["rank 2"]);
            comm.assert_sums(1);
        }
    });
}

#[test]
fn a_newcomer_is_told_when_there_will_be_no_grow() {
    processes(2, |comm| {
        if comm.rank == 0 {
            let id = id_of(comm);
            let newcomer = Child::spawn(|| {
                fails(grow(null_mut(), 3, Some(&id), 2).unwrap_err(), gxclRemoteError, &["was to grow"])
            });
            fails(grow(comm.raw, 3, Some(&id), -1).unwrap_err(), gxclRemoteError, &["rank 1"]);
            newcomer.join();
        }
    });
}

#[test]
fn abort_of_the_parent_frees_a_shrink() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        let comm = comms[1];
        let blocked = std::thread::spawn(move || comm.try_shrink(&[2], 0).unwrap_err());
        while !is_waiting("rank 1: in CommShrink") {}
        ok(gxclCommAbort(comm.raw));
        fails(blocked.join().unwrap(), gxclInvalidUsage, &["on rank 1", "aborted"]);
    });
}

#[test]
fn a_non_blocking_shrink_shows_on_the_parent_and_outlives_it() {
    on_each_transport(|_| {
        let (comms, mut smaller) = (Comm::all(3), [null_mut(); 2]);
        let mut shrink =
            |rank: usize| unsafe { gxclCommShrink(comms[rank].raw, &mut 2, 1, &mut smaller[rank], &mut config(0), 1) };
        assert_eq!([shrink(0), comms[0].status()], [gxclInProgress; 2]);
        comms[0].destroy();
        assert!(matches!(shrink(1), gxclInProgress | gxclSuccess));
        ok(comms[1].status_after(gxclInProgress));
        smaller.into_iter().for_each(|raw| ok(Comm::of(raw).status_after(gxclInProgress)));
    });
}

#[test]
fn destroy_may_follow_a_revoke_at_once_on_either_thread() {
    on_each_transport(|_| {
        for _ in 0..100 {
            let id = unique_id();
            let (background, blocking) = (Comm::begin(id, 0, 2), Comm::init(id, 1, 2));
            ok(background.status_after(gxclInProgress));
            let (mut byte, mut source) = ([0], 0);
            assert_eq!(background.recv_any(&mut byte, 0, &mut source), gxclInProgress);
            let freed = std::thread::spawn(move || (blocking.recv_any(&mut [0], 0, &mut 0), blocking.destroy()));
            ok(gxclCommRevoke(blocking.raw, 0));
            ok(gxclCommRevoke(background.raw, 0));
            background.destroy();
            assert_eq!(freed.join().unwrap().0, gxclInvalidUsage);
        }
    });
}

#[test]
fn the_rust_interface_recovers_too() {
    isolated(|| {
        let mut comms = Communicator::init_all(2).unwrap();
        let survivor = comms.pop().unwrap();
        survivor.set_timeout(Some(Duration::MAX)).and(survivor.set_hop_budget(Some(Duration::MAX))).unwrap();
        drop(comms);
        assert_eq!(survivor.barrier().unwrap_err().kind(), ErrorKind::Remote);
        survivor.revoke().unwrap();
        let alone = survivor.shrink(&survivor.failed_ranks().unwrap()).unwrap();
        let id = alone.unique_id().unwrap();
        let sum = |comm: Communicator| {
            let mut value = [comm.rank() as u32 + 1];
            comm.all_reduce_in_place(&mut value, Operator::Sum).map(|()| value).unwrap()
        };
        let newcomer = std::thread::spawn(move || sum(Communicator::init_rank(id, 1, 2).unwrap()));
        assert_eq!([sum(alone.grow(2).unwrap()), newcomer.join().unwrap()], [[3]; 2]);
    });
}
