//! The test at init finds the links that cannot be trusted, and all ranks then fall back together.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// Runs two ranks on two GPUs, where rank 0 alone has these variables. Returns the log.
fn log_with_faulty_rank(variables: &[(&str, &str)]) -> String {
    log_of(&[("TEST_CUDA_DEVICES", "2"), ("GXCL_DEBUG", "INFO")], || {
        processes_before_init(2, |rank| {
            for (name, value) in variables.iter().filter(|_| rank == 0) {
                set_env(name, value);
            }
            let gpu = Gpu::open(rank);
            let comm = Comm::from_env();
            comm.assert_sums_on(gpu, 10);
            // What has failed is tried again at most once.
            for count in [100_000, 10] {
                comm.duplicate().assert_sums_on(gpu, count);
            }
        });
    })
}

#[track_caller]
fn assert_falls_back_to_host_scratch(mode: &str) {
    let log = log_with_faulty_rank(&[("TEST_CUDA_MODES", mode)]);
    assert!((1..=4).contains(&log.matches("cuda-peer is not used, so calls will be slower").count()), "{log}");
    assert_eq!(log.matches("with cuda-host").count(), 6, "{log}");
}

#[test]
fn a_link_that_loses_all_writes() {
    assert_falls_back_to_host_scratch("deaf-peers");
}

#[test]
fn a_link_that_loses_some_writes() {
    assert_falls_back_to_host_scratch("lossy-peers");
}

#[test]
fn a_link_on_which_flags_overtake_data() {
    assert_falls_back_to_host_scratch("unordered-peers");
}

#[test]
fn gpus_without_peer_access_use_host_scratch_without_a_warning() {
    let log = log_with_faulty_rank(&[("TEST_CUDA_MODES", "no-peers")]);
    assert!(log.contains("cannot open the memory of rank 1") && !log.contains("slower"), "{log}");
    assert_eq!(log.matches("with cuda-host").count(), 6, "{log}");
}

/// The one registration that succeeds is that of the staging area.
#[test]
fn ranks_that_can_share_no_scratch_memory_stage() {
    let log = log_of(&[("TEST_CUDA_MODES", "no-peers"), ("GXCL_DEBUG", "INFO")], || {
        processes_before_init(2, |rank| {
            if rank == 0 {
                set_env("TEST_CUDA_RESULT", "cuMemHostRegister_v2,2,1");
            }
            let gpu = Gpu::open(rank);
            Comm::from_env().assert_sums_on(gpu, 10);
        });
    });
    assert!(log.contains("on rank 0: cuda-host is not used"), "{log}");
    assert_eq!(log.matches("with host staging").count(), 2, "{log}");
}

/// The first two launches are the self-test, and the third is the probe's.
#[test]
fn a_rank_that_fails_during_the_probe_is_named_at_once() {
    let log = log_of(&[], || {
        processes_before_init(2, |rank| {
            if rank == 1 {
                set_env("TEST_CUDA_RESULT", "cuLaunchKernel,2,2");
            }
            Gpu::open(0);
            let expected = if rank == 1 { gxclUnhandledCudaError } else { gxclRemoteError };
            fails(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, expected, &["rank 1", "OUT_OF_MEMORY"]);
        });
    });
    assert!(!log.contains("is not used"), "{log}");
}
