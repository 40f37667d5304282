//! `gxclCommShrinkToSurvivors`, which needs no list and no loop.

use crate::support::*;

#[test]
fn ranks_that_know_of_different_deaths_or_of_none_agree() {
    on_each_transport(|_| {
        let stage = Counter::new();
        processes(6, |comm| {
            ok(comm.barrier());
            stage.arrive_and_wait_for(6);
            match comm.rank {
                0 | 4 => return,
                1 => fails(comm.recv(&mut [0], 0, 0), gxclRemoteError, &["rank 0"]),
                5 => fails(comm.recv(&mut [0], 4, 0), gxclRemoteError, &["rank 4"]),
                _ => {}
            }
            let smaller = comm.shrink_to_survivors().unwrap();
            assert_eq!((smaller.rank, smaller.ranks), ([1, 2, 3, 5].binary_search(&comm.rank).unwrap(), 4));
            comm.destroy();
            smaller.assert_sums(1000);
            smaller.destroy();
        });
    });
}

#[test]
fn all_stay_if_none_has_failed_and_a_group_is_refused() {
    processes(3, |comm| {
        assert_eq!(group(|| assert_eq!(comm.shrink_to_survivors().unwrap_err(), gxclInvalidUsage)), gxclInvalidUsage);
        fails(
            unsafe { gxclCommShrinkToSurvivors(comm.raw, null_mut(), null_mut()) },
            gxclInvalidArgument,
            &["newcomm"],
        );
        comm.assert_sums(1);
        let same = comm.shrink_to_survivors().unwrap();
        assert_eq!((same.rank, same.ranks), (comm.rank, 3));
        same.assert_sums(1000);
    });
}

#[test]
fn a_rank_that_was_found_silent_is_told_so_when_it_resumes() {
    on_each_transport(|_| {
        set_env("GXCL_LIVENESS_MS", 1000);
        let shrunk = Counter::new();
        let told = Counter::new();
        let ranks = start_processes(3, |comm| {
            ok(comm.barrier());
            if comm.rank == 1 {
                raise(libc::SIGSTOP);
                fails(comm.shrink_to_survivors().unwrap_err(), gxclRemoteError, &["must end"]);
                told.add(1);
                return;
            }
            let smaller = comm.shrink_to_survivors().unwrap();
            assert_eq!(smaller.ranks, 2);
            smaller.assert_sums(1);
            shrunk.add(1);
            told.wait_for(1);
        });
        shrunk.wait_for(2);
        ranks[1].signal(libc::SIGCONT);
        join_all(ranks);
    });
}
