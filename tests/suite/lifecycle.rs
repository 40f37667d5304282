//! Split, finalize, destroy, abort and fork.

use crate::support::*;

pub fn split_orders_by_key_then_rank(comm: Comm) {
    let (color, key) = [(7, 5), (GXCL_SPLIT_NOCOLOR, 0), (7, -3), (0, 0), (7, 5)][comm.rank];
    let child = comm.split(color, key);
    let expected = [Some((1, 3)), None, Some((0, 3)), Some((0, 1)), Some((2, 3))][comm.rank];
    assert_eq!(child.map(|child| (child.rank, child.ranks)), expected);
    comm.assert_sums(10);
    comm.destroy();
    if let Some(child) = child {
        child.assert_sums(100_000);
        child.split(0, 0).unwrap().assert_sums(1);
    }
}

#[test]
fn split() {
    processes(5, split_orders_by_key_then_rank);
}

#[test]
fn finalize_ends_the_calls() {
    processes(2, |comm| {
        ok(comm.broadcast(&mut [1], 0));
        ok(gxclCommFinalize(comm.raw));
        fails(gxclCommFinalize(comm.raw), gxclInvalidArgument, &["finalized"]);
        fails(comm.barrier(), gxclInvalidUsage, &["finalized"]);
        ok(comm.status());
        comm.destroy();
    });
}

#[test]
fn a_stale_foreign_or_null_handle_is_refused() {
    isolated(|| {
        let stale = Comm::all(1)[0];
        stale.destroy();
        let successor = Comm::all(1)[0];
        let mut local = [0u64; 64];
        for raw in [stale.raw, local.as_mut_ptr().cast(), 1 as gxclComm_t, usize::MAX as gxclComm_t, null_mut()] {
            fails(Comm { raw, ..stale }.barrier(), gxclInvalidArgument, &["communicator"]);
            fails(unsafe { gxclCommCount(raw, &mut 0) }, gxclInvalidArgument, &["communicator"]);
            let expected = if raw.is_null() { gxclSuccess } else { gxclInvalidArgument };
            assert_eq!([gxclCommFinalize(raw), gxclCommDestroy(raw), gxclCommAbort(raw)], [expected; 3]);
        }
        ok(successor.barrier());
    });
}

#[test]
fn abort_frees_a_blocked_call_and_an_overlapping_call_is_refused() {
    isolated(|| {
        let comms = Comm::all(2);
        let comm = comms[0];
        let blocked = std::thread::spawn(move || comm.send(&[0; 100_000], 1, 0));
        // The send opens its lanes from inside the call.
        let boards = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("gxcl-board").count();
        while boards() <= comms.len() {
            sleep_ms(1);
        }
        fails(comm.barrier(), gxclInvalidUsage, &["another thread"]);
        fails(gxclCommDestroy(comm.raw), gxclInvalidUsage, &["another thread"]);
        ok(comm.status());
        ok(gxclCommAbort(comm.raw));
        fails(blocked.join().unwrap(), gxclInvalidUsage, &["aborted"]);
        fails(comms[1].barrier(), gxclRemoteError, &["rank 0 aborted"]);
    });
}

#[test]
pub fn abort_is_safe_against_a_stream_of_calls() {
    isolated(|| {
        for turn in 0..200 {
            let comms = Comm::all(2);
            std::thread::scope(|scope| {
                for &comm in &comms {
                    scope.spawn(move || while comm.sum(&mut vec![0.0; [1, 50_000][turn % 2]]) == gxclSuccess {});
                }
                std::thread::sleep(Duration::from_micros(turn as u64 * 3));
                ok(gxclCommAbort(comms[0].raw));
            });
            comms[1].destroy();
        }
    });
}

#[test]
fn a_forked_child_cannot_harm_its_parent_and_can_make_communicators_of_its_own() {
    processes(2, |comm| {
        isolated(|| {
            let held = std::fs::read_dir("/proc/self/fd")
                .unwrap()
                .filter_map(|fd| std::fs::read_link(fd.unwrap().path()).ok());
            assert!(!format!("{:?}", held.collect::<Vec<_>>()).contains("gxcl-board"));
            fails(comm.barrier(), gxclInvalidArgument, &["this process"]);
            assert_eq!(gxclCommDestroy(comm.raw), gxclInvalidArgument);
            Comm::all(1)[0].assert_sums(1);
        });
        sleep_ms(10 * comm.rank as u64);
        comm.assert_sums(1000);
    });
}
