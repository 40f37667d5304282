//! Drivers that are absent, old or failing, and arguments that only the test driver can tell are bad.

use crate::calls::*;
use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;
use std::process::Command;

/// Makes a communicator of one rank, on the first GPU if there is one.
fn init_one_rank(handle: &mut gxclComm_t) -> gxclResult_t {
    unsafe { gxclCommInitAll(handle, 1, null()) }
}

#[track_caller]
fn assert_init_fails_with(phrases: &[&str]) {
    fails(init_one_rank(&mut null_mut()), gxclUnhandledCudaError, phrases);
}

#[test]
fn a_stub_or_no_gpu_gives_a_host_communicator() {
    let check = |variable, cause| {
        log_of(&[variable], || {
            Comm::all(1)[0].assert_sums(10);
            set_env("GXCL_DEVICE", "cuda");
            assert_init_fails_with(&["GXCL_DEVICE=cuda", cause]);
        });
    };
    check(("TEST_CUDA_RESULT", "cuInit,34,0"), "stub");
    check(("TEST_CUDA_DEVICES", "0"), "no GPU");
}

/// This test runs itself again, in a copy of the program that cannot find the test driver.
#[test]
fn no_driver_gives_a_host_communicator() {
    if std::env::var_os("LD_LIBRARY_PATH").is_some() {
        let mut copy = Command::new(std::env::current_exe().unwrap());
        copy.arg("no_driver_gives").env_remove("LD_LIBRARY_PATH").env("CUDA_VISIBLE_DEVICES", "");
        let output = copy.output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return;
    }
    isolated(|| {
        assert_eq!(Comm::all(1)[0].cuda_device(), -1);
        set_env("GXCL_DEVICE", "cuda");
        assert_init_fails_with(&["GXCL_DEVICE=cuda cannot be met"]);
    });
}

#[test]
fn an_old_driver_is_an_error() {
    log_of(&[("TEST_CUDA_VERSION", "11080")], || assert_init_fails_with(&["11.8", "GXCL_DEVICE=host"]));
}

#[test]
fn a_missing_symbol_is_an_error() {
    const INCOMPLETE_DRIVER: &str = "
        int cuInit(int flags) { return flags; }
        int cuDeviceGetCount(int *count) { *count = 1; return 0; }
        int cuDriverGetVersion(int *version) { *version = 13000; return 0; }";
    let library = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), unique_name());
    let source = format!("{library}.c");
    std::fs::write(&source, INCOMPLETE_DRIVER).unwrap();
    let arguments = ["-shared", "-Wl,-soname,libcuda.so.1", "-o", &library, &source];
    assert!(Command::new("cc").args(arguments).status().unwrap().success());
    isolated(|| {
        let handle = unsafe { libc::dlopen(format!("{library}\0").as_ptr().cast(), libc::RTLD_NOW) };
        assert!(!handle.is_null());
        assert_init_fails_with(&["the driver lacks cuDeviceGet"]);
    });
    std::fs::remove_file(source).unwrap();
    std::fs::remove_file(library).unwrap();
}

/// Returns the names of the driver's entry points that gxcl uses.
fn entry_points() -> impl Iterator<Item = &'static str> {
    let source = include_str!("../../../src/backend/cuda/device/driver.rs");
    let declarations = source.lines().filter(|line| line.starts_with("    cu"));
    declarations.filter_map(|line| line.trim_start().split('(').next())
}

/// Makes a communicator, uses it and finalises it. It stops at the first call that fails, and returns that result.
fn init_use_and_finalize(handle: &mut gxclComm_t) -> Result<(), gxclResult_t> {
    let check = |result| if result == gxclSuccess { Ok(()) } else { Err(result) };
    check(init_one_rank(handle))?;
    let comm = Comm::of(*handle);
    check(comm.barrier())?;
    check(comm.sum(&mut [1.0]))?;
    check(gxclCommFinalize(comm.raw))
}

/// Each entry point fails from each of its first four uses on, with a code that CUDA's enum lacks.
#[test]
fn any_call_may_fail() {
    let failures = Counter::new();
    for call in entry_points() {
        for first_use in 0..4 {
            log_of(&[("TEST_CUDA_RESULT", &format!("{call},9999,{first_use}"))], || {
                let mut handle = null_mut();
                if let Err(failure) = init_use_and_finalize(&mut handle) {
                    fails(failure, gxclUnhandledCudaError, &[call, "9999"]);
                    failures.add(1);
                }
                ok(gxclCommDestroy(handle));
            });
        }
    }
    assert!(failures.get() > 30, "only {} calls failed", failures.get());
}

#[test]
fn a_launch_that_fails_on_one_rank_is_an_error_on_the_other() {
    processes_before_init(2, |rank| {
        if rank == 1 {
            // The first two launches are the self-test at init.
            set_env("TEST_CUDA_RESULT", "cuLaunchKernel,2,2");
        }
        set_env("GXCL_TRANSPORTS", "shm");
        Gpu::open(0);
        let expected = if rank == 1 { gxclUnhandledCudaError } else { gxclRemoteError };
        fails(Comm::from_env().sum(&mut [1.0]), expected, &["rank 1", "OUT_OF_MEMORY"]);
    });
}

#[test]
fn a_stream_or_a_buffer_of_another_gpu_is_refused() {
    log_of(&[("TEST_CUDA_DEVICES", "2")], || {
        let other_gpu = Gpu::open(1);
        let other_buffer = other_gpu.device(40);
        let other_stream = other_gpu.stream();
        let create: extern "C" fn(usize) -> Stream = function_of_test_driver(c"testCudaCreateGreenStream");
        let other_green_stream = create(8);
        let gpu = Gpu::open(0);
        let comm = one_rank_comm();
        fails(comm.sum_on(other_buffer, other_buffer, LEGACY), gxclInvalidArgument, &["GPU 0 can reach"]);
        fails(comm.sum_on(gpu.device(40), gpu.device(40), other_stream), gxclInvalidArgument, &["belongs to GPU 1"]);
        fails(
            comm.sum_on(gpu.device(40), gpu.device(40), other_green_stream),
            gxclInvalidArgument,
            &["belongs to GPU 1"],
        );
        comm.assert_sums_on(gpu, 10);
    });
}
