//! Drivers that are absent, old or failing, and arguments that only the test driver can tell are bad.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

fn init_all() -> (gxclResult_t, gxclComm_t) {
    let mut raw = null_mut();
    (unsafe { gxclCommInitAll(&mut raw, 1, null()) }, raw)
}

#[test]
fn a_stub_or_no_gpu_gives_a_host_communicator() {
    for (variable, cause) in [(("TEST_CUDA_RESULT", "cuInit,34,0"), "stub"), (("TEST_CUDA_DEVICES", "0"), "no GPU")] {
        log_of(&[variable], || {
            Comm::all(1)[0].assert_sums(10);
            set_env("GXCL_DEVICE", "cuda");
            fails(init_all().0, gxclUnhandledCudaError, &["GXCL_DEVICE=cuda", cause]);
        });
    }
}

/// In a copy of this program that cannot find the test driver.
#[test]
fn no_driver_gives_a_host_communicator() {
    if std::env::var_os("LD_LIBRARY_PATH").is_some() {
        let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            copy.arg("no_driver_gives").env_remove("LD_LIBRARY_PATH").env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        return assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
    }
    isolated(|| {
        assert_eq!(Comm::all(1)[0].cuda_device(), -1);
        set_env("GXCL_DEVICE", "cuda");
        fails(init_all().0, gxclUnhandledCudaError, &["GXCL_DEVICE=cuda cannot be met"]);
    });
}

#[test]
fn an_old_driver_is_an_error() {
    log_of(&[("TEST_CUDA_VERSION", "11080")], || {
        fails(init_all().0, gxclUnhandledCudaError, &["11.8", "GXCL_DEVICE=host"])
    });
}

#[test]
fn a_missing_symbol_is_an_error() {
    let source = "int cuInit(int flags) { return flags; } int cuDeviceGetCount(int *count) { *count = 1; return 0; }
        int cuDriverGetVersion(int *version) { *version = 13000; return 0; }";
    let path = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), unique_name());
    std::fs::write(format!("{path}.c"), source).unwrap();
    let arguments = ["-shared", "-Wl,-soname,libcuda.so.1", "-o", &path, &format!("{path}.c")];
    assert!(std::process::Command::new("cc").args(arguments).status().unwrap().success());
    isolated(|| {
        assert!(!unsafe { libc::dlopen(format!("{path}\0").as_ptr().cast(), libc::RTLD_NOW) }.is_null());
        fails(init_all().0, gxclUnhandledCudaError, &["the driver lacks cuDeviceGet"]);
    });
    [format!("{path}.c"), path].into_iter().try_for_each(std::fs::remove_file).unwrap();
}

/// Each use in turn of each call that gxcl makes, with a code that no enum of ours has.
#[test]
fn any_call_may_fail() {
    let calls = include_str!("../../../src/cuda/driver.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("    cu")?.split_once('('));
    let failures = Counter::new();
    for (call, first) in calls.flat_map(|(call, _)| (0..4).map(move |first| (call, first))) {
        log_of(&[("TEST_CUDA_RESULT", &format!("cu{call},9999,{first}"))], || {
            let (result, raw) = init_all();
            let steps: [&dyn Fn() -> _; 3] =
                [&|| Comm::of(raw).barrier(), &|| Comm::of(raw).sum(&mut [1.0]), &|| gxclCommFinalize(raw)];
            let mut results = [result].into_iter().chain(steps.iter().map(|step| step()));
            if let Some(failure) = results.find(|&result| result != gxclSuccess) {
                fails(failure, gxclUnhandledCudaError, &[call, "9999"]);
                failures.add(1);
            }
            ok(gxclCommDestroy(raw));
        });
    }
    assert!(failures.get() > 30, "only {} calls failed", failures.get());
}

#[test]
fn a_launch_that_fails_on_one_rank_is_an_error_on_the_other() {
    let job = unique_name();
    let start = |rank| {
        Child::spawn(|| {
            place_in(&job, rank, 2);
            set_env("TEST_CUDA_RESULT", format!("cuLaunchKernel,2,{}", [100, 2][rank]));
            let (_, comm) = (Gpu::open(0), Comm::from_env());
            fails(comm.sum(&mut [1.0]), [gxclRemoteError, gxclUnhandledCudaError][rank], &["rank 1", "OUT_OF_MEMORY"]);
        })
    };
    [0, 1].map(start).into_iter().for_each(Child::join);
}

#[test]
fn a_stream_or_a_buffer_of_another_gpu_is_refused() {
    log_of(&[("TEST_CUDA_DEVICES", "2")], || {
        let (theirs, stream) = (Gpu::open(1).device(40), Gpu::open(1).stream());
        let (gpu, comm) = (Gpu::open(0), Comm::init(unique_id(), 0, 1));
        fails(comm.sum_on(theirs, theirs, LEGACY), gxclInvalidArgument, &["GPU 0 can reach"]);
        fails(comm.sum_on(gpu.device(40), gpu.device(40), stream), gxclInvalidArgument, &["CUDA stream"]);
        comm.assert_sums_on(gpu, 10);
    });
}
