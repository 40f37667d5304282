//! Split, finalize, destroy, abort and fork.

use crate::support::*;

/// The memfd of a shared segment has this name in `/proc`.
const SEGMENT_NAME: &str = "gxcl-board";

/// Splits five ranks, and destroys the parent before it uses the children.
pub fn split_orders_by_key_then_rank(comm: Comm) {
    const COLORS: [i32; 5] = [7, GXCL_SPLIT_NOCOLOR, 7, 0, 7];
    const KEYS: [i32; 5] = [5, 0, -3, 0, 5];
    const CHILD_RANKS: [Option<usize>; 5] = [Some(1), None, Some(0), Some(0), Some(2)];
    const CHILD_SIZES: [Option<usize>; 5] = [Some(3), None, Some(3), Some(1), Some(3)];
    let child = comm.split(COLORS[comm.rank], KEYS[comm.rank]);
    assert_eq!(child.map(|child| child.rank), CHILD_RANKS[comm.rank]);
    assert_eq!(child.map(|child| child.ranks), CHILD_SIZES[comm.rank]);
    comm.assert_sums(10);
    comm.destroy();
    if let Some(child) = child {
        child.assert_sums(100_000);
        child.duplicate().assert_sums(1);
    }
}

#[test]
fn split() {
    processes(5, split_orders_by_key_then_rank);
}

#[test]
fn a_finalized_communicator_takes_no_more_calls() {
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
        let mut other_memory = [0u64; 64];
        for raw in [stale.raw, other_memory.as_mut_ptr().cast(), 1 as gxclComm_t, usize::MAX as gxclComm_t, null_mut()]
        {
            fails(Comm { raw, ..stale }.barrier(), gxclInvalidArgument, &["communicator"]);
            fails(unsafe { gxclCommCount(raw, &mut 0) }, gxclInvalidArgument, &["communicator"]);
            let expected = if raw.is_null() { gxclSuccess } else { gxclInvalidArgument };
            assert_eq!(gxclCommFinalize(raw), expected);
            assert_eq!(gxclCommDestroy(raw), expected);
            assert_eq!(gxclCommAbort(raw), expected);
        }
        ok(successor.barrier());
    });
}

fn segment_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches(SEGMENT_NAME).count()
}

#[test]
fn abort_frees_a_blocked_call_and_an_overlapping_call_is_refused() {
    isolated(|| {
        let comms = Comm::all(2);
        let comm = comms[0];
        let blocked = std::thread::spawn(move || comm.send(&[0; 100_000], 1, 0));
        // Each rank has one mapping at first. The send maps its link, which shows that the thread is inside the call.
        while segment_mappings() <= comms.len() {
            sleep_ms(1);
        }
        fails(comm.barrier(), gxclInvalidUsage, &["another thread"]);
        fails(gxclCommDestroy(comm.raw), gxclInvalidUsage, &["another thread"]);
        ok(comm.status());
        comm.abort();
        fails(blocked.join().unwrap(), gxclInvalidUsage, &["aborted"]);
        fails(comms[1].barrier(), gxclRemoteError, &["rank 0 aborted"]);
    });
}

#[test]
pub fn abort_is_safe_against_a_stream_of_calls() {
    isolated(|| {
        for round in 0..200 {
            let comms = Comm::all(2);
            let count = if round % 2 == 0 { 1 } else { 50_000 };
            std::thread::scope(|scope| {
                for &comm in &comms {
                    // Each call gets a fresh buffer, so that a write after its return would hit freed memory.
                    scope.spawn(move || repeat_until_failure(|| comm.sum(&mut vec![0.0; count])));
                }
                std::thread::sleep(Duration::from_micros(round * 3));
                comms[0].abort();
            });
            comms[1].destroy();
        }
    });
}

fn holds_a_segment_descriptor() -> bool {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap();
    let mut targets = entries.filter_map(|entry| std::fs::read_link(entry.unwrap().path()).ok());
    targets.any(|target| target.to_string_lossy().contains(SEGMENT_NAME))
}

#[test]
fn a_forked_child_cannot_harm_its_parent_and_can_make_communicators_of_its_own() {
    processes(2, |comm| {
        isolated(|| {
            assert!(!holds_a_segment_descriptor());
            fails(comm.barrier(), gxclInvalidArgument, &["this process"]);
            assert_eq!(gxclCommDestroy(comm.raw), gxclInvalidArgument);
            Comm::all(1)[0].assert_sums(1);
        });
        sleep_ms(10 * comm.rank as u64);
        comm.assert_sums(1000);
    });
}
