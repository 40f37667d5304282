//! Revoke ends a communicator's calls, but leaves it able to split, shrink and be destroyed.

use crate::status::wait_until_own_status_shows;
use crate::support::*;
use std::ffi::c_int;

#[test]
fn revoke_frees_a_blocked_call_and_leaves_split_shrink_and_destroy() {
    on_each_transport(|_| {
        processes(3, |comm| {
            if comm.rank == 0 {
                let blocked = std::thread::spawn(move || comm.recv_any(&mut [0], 0, &mut 0));
                wait_until_own_status_shows("rank 0: in Recv");
                fails(gxclCommRevoke(comm.raw, 1), gxclInvalidArgument, &["flags"]);
                comm.revoke();
                fails(blocked.join().unwrap(), gxclInvalidUsage, &["revoked"]);
            } else {
                fails(comm.barrier(), gxclRemoteError, &["rank 0 revoked"]);
                comm.revoke();
            }
            ok(comm.status());
            assert_eq!(comm.failed_ranks(), [0; 0]);
            fails(comm.barrier(), gxclInvalidUsage, &["revoked"]);
            fails(gxclCommFinalize(comm.raw), gxclInvalidUsage, &["revoked"]);
            let reversed = comm.split(0, -(comm.rank as c_int)).unwrap();
            assert_eq!(reversed.rank, 2 - comm.rank);
            reversed.assert_sums(1000);
            if comm.rank > 0 {
                comm.shrink(&[0]).assert_sums(1000);
            }
            comm.destroy();
        })
    });
}

#[test]
fn revoke_and_abort_free_a_non_blocking_call() {
    on_each_transport(|_| {
        let comms = Comm::all_non_blocking(3);
        assert_eq!(comms[0].barrier(), gxclInProgress);
        assert_eq!(comms[1].barrier(), gxclInProgress);
        comms[0].revoke();
        ok(comms[0].status_after(gxclInProgress));
        fails(comms[1].status_after(gxclInProgress), gxclRemoteError, &["rank 0 revoked"]);

        let mut smaller = Vec::new();
        for comm in &comms[..2] {
            let mut excluded = 2;
            let mut raw = null_mut();
            let result =
                unsafe { gxclCommShrink(comm.raw, &mut excluded, 1, &mut raw, null_mut(), GXCL_SHRINK_DEFAULT) };
            assert!(matches!(result, gxclInProgress | gxclSuccess));
            smaller.push(Comm::of(raw));
        }
        for comm in &smaller {
            ok(comm.status_after(gxclInProgress));
        }
        assert_eq!(smaller[0].barrier(), gxclInProgress);
        for comm in comms.iter().chain(&smaller) {
            comm.abort();
        }
    });
}

#[test]
fn destroy_may_follow_a_revoke_at_once_on_either_thread() {
    on_each_transport(|_| {
        for _ in 0..100 {
            let id = unique_id();
            let non_blocking = Comm::begin(id, 0, 2);
            let blocking = Comm::init(id, 1, 2);
            ok(non_blocking.status_after(gxclInProgress));
            let mut byte = [0];
            let mut source = 0;
            assert_eq!(non_blocking.recv_any(&mut byte, 0, &mut source), gxclInProgress);
            let receiver = std::thread::spawn(move || {
                let result = blocking.recv_any(&mut [0], 0, &mut 0);
                blocking.destroy();
                result
            });
            blocking.revoke();
            non_blocking.revoke();
            non_blocking.destroy();
            assert_eq!(receiver.join().unwrap(), gxclInvalidUsage);
        }
    });
}
