//! The test driver finds planted faults. `driver::a_host_access_to_device_memory_faults` shows one more.

use crate::conformance::check_in;
use crate::gpu::*;
use crate::jobs::*;
use crate::streams;
use crate::support::call::{Call, Kind};
use crate::support::*;
use gxcl::ElementType;

const PTX: &str = include_str!("../../../src/cuda/kernel.ptx");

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
            ok(comm.sum_on(gpu.device(4004), Buffer { len: 4004, ..gpu.device(4000) }, LEGACY));
            assert_eq!(unsafe { cuStreamSynchronize(null_mut()) }, CUDA_ERROR_ILLEGAL_ADDRESS);
        })
    });
    assert!(log.contains("error 700 in gxcl_serve at `st."), "{log}");
}

/// Calls in which the slots and the scratch memory are used more than once, and tails take the detour.
fn workload() {
    gpu_threads(3, |comm, gpu| {
        let calls = [(Kind::AllReduce, 1_000_001), (Kind::AllGather, 150_001), (Kind::Reduce, 300_001)];
        let calls =
            calls.into_iter().zip(0..).map(|((kind, count), seed)| Call::new(kind, ElementType::F32, count, 4 * seed));
        check_in(comm, gpu, Gpu::device, calls);
    });
}

fn passes_with(mutation: Option<String>) -> bool {
    let mut variables = vec![("GXCL_TRANSPORTS", "cuda-peer"), ("GXCL_HOP_BUDGET_MS", "5000")];
    variables.extend(mutation.as_deref().map(|mutation| ("TEST_CUDA_MUTATE", mutation)));
    let (has_passed, log) = attempt(&variables, workload);
    assert!(!log.contains("cannot interpret") && !log.contains("too few"), "{log}");
    has_passed && !log.contains("cuda-peer is not used")
}

/// Of the occurrences of `old`, taken `step` at a time, those that can become `new` unnoticed.
fn survivors(old: &str, new: &str, step: usize) -> Vec<usize> {
    assert!(passes_with(None));
    let survives = |&first: &usize| passes_with(Some(format!("{old}|{new}|{first}|{}", first + step - 1)));
    (0..PTX.matches(old).count()).step_by(step).filter(survives).collect()
}

/// The compiler peels the first turn off each waiting loop, so each load comes twice.
#[test]
fn each_weakened_acquire() {
    assert_eq!(survivors("ld.acquire.sys", "ld.acquire.gpu", 2), []);
}

/// That of the announcement is left: it orders what earlier kernels have written, which the model takes as done.
#[test]
fn each_weakened_release() {
    let line_of = |index| PTX.match_indices("st.release.sys").nth(index).unwrap().0;
    let survivors = survivors("st.release.sys", "st.relaxed.sys", 1);
    assert!(
        matches!(survivors[..], [only] if PTX[..line_of(only)].lines().rev().take(12).any(|it| it.contains("%nctaid.x"))),
        "{survivors:?}"
    );
}

/// The last is left: it matters only where a failing lane marks an input that another lane is reading.
#[test]
fn each_removed_barrier() {
    assert_eq!(survivors("bar.sync", "// bar.sync", 1), [PTX.matches("bar.sync").count() - 1]);
}
