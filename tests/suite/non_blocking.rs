//! Communicators made with `blocking = 0`, whose calls go on in the background.

use crate::support::*;

/// One thread drives both ranks: rank 0 is non-blocking, and rank 1 blocks.
#[test]
pub fn calls_advance_in_the_background() {
    isolated(|| {
        let id = unique_id();
        let non_blocking = Comm::begin(id, 0, 2);
        assert_eq!(non_blocking.status(), gxclInProgress);
        fails(non_blocking.barrier(), gxclInvalidArgument, &["in progress"]);
        let blocking = Comm::init(id, 1, 2);
        ok(non_blocking.status_after(gxclInProgress));

        for count in [1, 1_000_000, 7] {
            let mut values = vec![1.0; count];
            assert_eq!(non_blocking.sum(&mut values), gxclInProgress);
            fails(gxclCommDestroy(non_blocking.raw), gxclInvalidArgument, &["in progress"]);
            ok(blocking.sum(&mut vec![2.0; count]));
            ok(non_blocking.status_after(gxclInProgress));
            assert_all(&values, 3.0);
        }

        let mut handle = null_mut();
        assert_eq!(unsafe { gxclCommSplit(non_blocking.raw, 0, 0, &mut handle, null_mut()) }, gxclInProgress);
        assert!(handle.is_null());
        let blocking_child = blocking.duplicate();
        ok(non_blocking.status_after(gxclInProgress));
        let non_blocking_child = Comm::of(unsafe { (&raw const handle).read_volatile() });

        let result = group(|| {
            ok(non_blocking.barrier());
            ok(non_blocking_child.barrier());
        });
        assert_eq!(result, gxclInProgress);
        ok(blocking_child.barrier());
        ok(blocking.barrier());
        for comm in [non_blocking, non_blocking_child] {
            ok(comm.status_after(gxclInProgress));
            comm.destroy();
        }
    });
}

#[test]
fn a_background_failure_shows_in_the_status_and_abort_ends_a_background_call() {
    isolated(|| {
        let comms = Comm::all_non_blocking(3);
        assert_eq!(comms[0].barrier(), gxclInProgress);
        assert_eq!(comms[1].barrier(), gxclInProgress);
        comms[1].abort();
        fails(comms[0].status_after(gxclInProgress), gxclRemoteError, &["rank 1 aborted"]);
        let still_in_init = Comm::begin(unique_id(), 0, 2);
        still_in_init.abort();
    });
}
