//! The test driver notices faults that are planted on purpose. `driver::a_host_access_to_device_memory_faults` shows
//! one more.

use super::workload;
use crate::gpu::*;
use crate::jobs::*;
use crate::streams;
use crate::support::*;
use std::collections::BTreeSet;

const PTX: &str = include_str!("../../../src/backend/cuda/kernels/kernels.ptx");

#[test]
fn a_missing_stream_wait() {
    for test in [streams::calls_keep_their_order, streams::a_group_joins_its_streams] {
        log_of(&[], || gpu_processes(1, test));
        let (has_passed, log) = attempt(&[("TEST_CUDA_RESULT", "cuStreamWaitEvent,0,0")], || gpu_processes(1, test));
        assert!(!has_passed && (log.contains("expected") || log.contains("ran at once")), "{log}");
    }
}

#[test]
fn an_overrun_by_one_element() {
    let log = log_of(&[("GXCL_HOP_BUDGET_MS", "200")], || {
        gpu_processes(1, |comm, gpu| {
            let too_short = Buffer { len: 4004, ..gpu.device(4000) };
            ok(comm.sum_on(gpu.device(4004), too_short, LEGACY));
            assert_eq!(unsafe { cuStreamSynchronize(null_mut()) }, CUDA_ERROR_ILLEGAL_ADDRESS);
        })
    });
    assert!(log.contains("error 700 in gxcl_run at `st."), "{log}");
}

/// A fault shows only in some schedules, so a workload is tried up to this many times.
const TRIES: usize = 40;

/// Returns whether a workload passes on the kernel path, with this value for `TEST_CUDA_MUTATE`.
fn passes(workload: fn(), mutation: Option<&str>) -> bool {
    // Most faults make a kernel wait for ever. With these limits that soon ends in an error.
    let limit = if mutation.is_some() { "1500" } else { "30000" };
    let mut variables = vec![
        ("TEST_CUDA_MODES", "extreme"),
        ("TEST_CUDA_DEVICES", "2"),
        ("GXCL_TRANSPORTS", "cuda-peer"),
        ("GXCL_HOP_BUDGET_MS", limit),
        ("GXCL_TIMEOUT_MS", limit),
    ];
    variables.extend(mutation.map(|mutation| ("TEST_CUDA_MUTATE", mutation)));
    let (has_passed, log) = attempt(&variables, || {
        limit_time_to(if mutation.is_some() { 10 } else { 100 });
        workload();
    });
    assert!(!log.contains("cannot interpret") && !log.contains("to mutate"), "{log}");
    assert!(has_passed || mutation.is_some(), "{log}");
    has_passed && !log.contains("is not used")
}

/// Replaces `old` by `new` in the PTX, for one place in the kernels' source at a time. Returns the places at which that
/// goes unnoticed.
fn unnoticed_mutations(old: &str, new: &str) -> Vec<&'static str> {
    let instructions = PTX.lines().filter(|line| line.contains(old));
    let places: BTreeSet<_> = instructions.map(|line| line.rsplit_once("// ").expect("it has a place").1).collect();
    assert!(!places.is_empty());
    let is_unnoticed =
        |place: &&str| (0..TRIES).all(|_| passes(workload::all, Some(&format!("{old}|{new}|// {place}"))));
    places.into_iter().filter(is_unnoticed).collect()
}

#[test]
fn the_workload_passes_without_a_fault() {
    // If it failed now and then by itself, every mutation would seem to be noticed.
    assert!((0..3).all(|_| passes(workload::all, None)));
}

#[test]
fn the_header_of_an_earlier_lap_never_passes_for_a_new_one() {
    assert!(passes(|| gpu_threads_on_own_gpus(2, workload::messages_that_look_alike), None));
}

#[test]
#[ignore = "slow tier"]
fn each_weakened_acquire() {
    assert_eq!(unnoticed_mutations(".acquire.", ".relaxed."), [""; 0]);
}

#[test]
#[ignore = "slow tier"]
fn each_weakened_release() {
    assert_eq!(unnoticed_mutations(".release.", ".relaxed."), [""; 0]);
    assert_eq!(unnoticed_mutations(".acq_rel.", ".relaxed."), [""; 0]);
    assert!(!PTX.contains("membar") && !PTX.contains("fence."), "a fence of its own needs a mutation too");
}

#[test]
#[ignore = "slow tier"]
fn each_disabled_flag_check() {
    assert_eq!(unnoticed_mutations("set.eq.", "set.always."), [""; 0]);
    assert_eq!(unnoticed_mutations("set.ge.", "set.always."), [""; 0]);
}

#[test]
#[ignore = "slow tier"]
fn each_removed_barrier() {
    assert_eq!(unnoticed_mutations("bar.sync", "// bar.sync"), [""; 0]);
}

/// A flag comes round after 2^30 uses, and lines are cleared every 2^20. The mutations make those 16 and 8.
#[test]
#[ignore = "slow tier"]
fn lines_that_are_never_cleared() {
    let short_flags = ", -1073741824;|, -16;|";
    let early_clearing = format!("{short_flags}&, 1048575;|, 7;|");
    for workload in [workload::rarely_used_lines, workload::rarely_used_lines_of_messages] {
        assert!(!(0..TRIES).all(|_| passes(workload, Some(short_flags))));
        assert!((0..3).all(|_| passes(workload, Some(&early_clearing))));
    }
}
