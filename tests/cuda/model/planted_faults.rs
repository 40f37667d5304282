//! The test driver notices faults that are planted on purpose. `driver::a_host_access_to_device_memory_faults` shows
//! one more.

use crate::conformance::check_calls;
use crate::gpu::*;
use crate::jobs::*;
use crate::streams;
use crate::support::call::{Call, Kind};
use crate::support::*;
use gxcl::ElementType::F32;

const PTX: &str = include_str!("../../../src/backend/cuda/device/kernel.ptx");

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
    assert!(log.contains("error 700 in gxcl_run_commands at `st."), "{log}");
}

/// Makes calls that use the staging slots and the scratch memory more than once, and whose last elements do not fill a
/// vector.
fn workload() {
    gpu_threads(3, |comm, gpu| {
        let calls = [
            Call::new(Kind::AllReduce, F32, 1_000_001, 0),
            Call::new(Kind::AllGather, F32, 150_001, 4),
            Call::new(Kind::Reduce, F32, 300_001, 8),
        ];
        check_calls(comm, gpu, Gpu::device, calls.into_iter());
    });
}

/// Returns whether the workload passes over peer memory. `mutation` is a value for `TEST_CUDA_MUTATE`.
fn workload_passes(mutation: Option<&str>) -> bool {
    let mut variables = vec![("GXCL_TRANSPORTS", "cuda-peer"), ("GXCL_HOP_BUDGET_MS", "5000")];
    if let Some(mutation) = mutation {
        variables.push(("TEST_CUDA_MUTATE", mutation));
    }
    let (has_passed, log) = attempt(&variables, workload);
    assert!(!log.contains("cannot interpret") && !log.contains("too few"), "{log}");
    has_passed && !log.contains("cuda-peer is not used")
}

/// Replaces the occurrences of `old` in the PTX by `new`, `at_once` of them at a time. Returns the index of the first
/// occurrence of each replacement with which the workload still passes.
fn unnoticed_mutations(old: &str, new: &str, at_once: usize) -> Vec<usize> {
    assert!(workload_passes(None));
    let mut unnoticed = Vec::new();
    for first in (0..PTX.matches(old).count()).step_by(at_once) {
        let last = first + at_once - 1;
        if workload_passes(Some(&format!("{old}|{new}|{first}|{last}"))) {
            unnoticed.push(first);
        }
    }
    unnoticed
}

/// The compiler peels the first iteration off each waiting loop, so each load occurs twice.
#[test]
fn each_weakened_acquire() {
    assert_eq!(unnoticed_mutations("ld.acquire.sys", "ld.acquire.gpu", 2), []);
}

/// Only the announcement's release goes unnoticed. It orders what earlier kernels have written, which in the model is
/// visible already.
#[test]
fn each_weakened_release() {
    const RELEASE: &str = "st.release.sys";
    let unnoticed = unnoticed_mutations(RELEASE, "st.relaxed.sys", 1);
    let [only] = unnoticed[..] else { panic!("these went unnoticed: {unnoticed:?}") };
    let (position, _) = PTX.match_indices(RELEASE).nth(only).unwrap();
    // The announcement is the one word that is made from the width of the grid.
    let is_announcement = PTX[..position].lines().rev().take(12).any(|line| line.contains("%nctaid.x"));
    assert!(is_announcement, "release {only} went unnoticed");
}

/// Only the last barrier goes unnoticed. It matters only where a failing channel poisons an input that another channel
/// is reading.
#[test]
fn each_removed_barrier() {
    let last = PTX.matches("bar.sync").count() - 1;
    assert_eq!(unnoticed_mutations("bar.sync", "// bar.sync", 1), [last]);
}
