//! Starting ranks that have GPUs.

use crate::gpu::Gpu;
use crate::support::*;

/// Runs a process for each rank, which has yet to open a GPU and make its communicator with `Comm::from_env`.
#[track_caller]
pub fn processes_before_init(ranks: usize, body: impl Fn(usize)) {
    join_all(launch(ranks, body));
}

/// Starts a process for each rank, and does not wait for them. The ranks go round the GPUs.
pub fn start_on_gpus(ranks: usize, body: impl Fn(Comm, Gpu)) -> Vec<Child> {
    launch(ranks, |rank| {
        let gpu = Gpu::open(rank);
        body(Comm::from_env(), gpu);
    })
}

/// Runs a process for each rank. The ranks go round the GPUs.
#[track_caller]
pub fn gpu_processes(ranks: usize, body: impl Fn(Comm, Gpu)) {
    join_all(start_on_gpus(ranks, body));
}

/// Runs a thread for each rank, all in one process and on the first GPU.
#[track_caller]
pub fn gpu_threads(ranks: usize, body: impl Fn(Comm, Gpu) + Sync) {
    threads_on(&vec![0; ranks], body);
}

/// Runs a thread for each rank, all in one process. The ranks go round the GPUs.
#[track_caller]
pub fn gpu_threads_on_own_gpus(ranks: usize, body: impl Fn(Comm, Gpu) + Sync) {
    threads_on(&Vec::from_iter(0..ranks), body);
}

#[track_caller]
fn threads_on(devices: &[usize], body: impl Fn(Comm, Gpu) + Sync) {
    isolated(|| {
        let id = unique_id();
        let ranks = devices.len();
        let gpus: Vec<_> = devices.iter().map(|&device| Gpu::open(device)).collect();
        let body = &body;
        std::thread::scope(|scope| {
            for (rank, gpu) in gpus.into_iter().enumerate() {
                scope.spawn(move || {
                    gpu.make_current();
                    body(Comm::init(id, rank, ranks), gpu);
                });
            }
        })
    });
}

#[derive(Clone, Copy)]
pub struct LocalRank {
    pub comm: Comm,
    pub gpu: Gpu,
}

/// Makes a rank on each of these devices with `gxclCommInitAll`. As in llama.cpp, the calling thread's own context
/// plays no part in that.
pub fn init_all(devices: &[i32]) -> Vec<LocalRank> {
    let mut handles = vec![null_mut(); devices.len()];
    ok(unsafe { gxclCommInitAll(handles.as_mut_ptr(), devices.len() as i32, devices.as_ptr()) });
    let mut ranks = Vec::new();
    for (handle, &device) in handles.into_iter().zip(devices) {
        let comm = Comm::of(handle);
        assert_eq!(comm.cuda_device(), device);
        ranks.push(LocalRank { comm, gpu: Gpu::open(device as usize) });
    }
    ranks
}

/// Runs a test on a kernel path, and returns its log. Every rank that has peers must have passed the probe.
#[track_caller]
fn on_kernel_path(transports: &str, body: impl FnOnce()) -> String {
    let log = log_of(&[("GXCL_TRANSPORTS", transports), ("GXCL_DEBUG", "INFO")], body);
    let ranks_that_stage = log.matches("with host staging").count();
    let ranks_without_peers = log.matches("for 1 ranks;").count();
    assert!(log.contains("with cuda-") && ranks_that_stage == ranks_without_peers, "{log}");
    log
}

/// All ranks must be on one GPU, or on GPUs of the test driver, since real ones may not reach each other.
#[track_caller]
pub fn on_peer_memory(body: impl FnOnce()) -> String {
    on_kernel_path("cuda-peer", body)
}

#[track_caller]
pub fn on_host_scratch(body: impl FnOnce()) -> String {
    on_kernel_path("cuda-host", body)
}

/// Runs a test with the scratch memory in the GPUs, or in the host where they cannot reach each other.
#[track_caller]
pub fn on_kernels(body: impl FnOnce()) -> String {
    on_kernel_path("cuda-peer,cuda-host", body)
}

#[track_caller]
pub fn staged(body: impl FnOnce()) -> String {
    log_of(&[("GXCL_TRANSPORTS", "shm")], body)
}

/// Runs a test three times, and returns the logs: staged through shared memory, staged through TCP, and on the kernels.
#[track_caller]
pub fn on_each_path(test: impl Fn()) -> [String; 3] {
    [staged(&test), log_of(&[("GXCL_TRANSPORTS", "tcp")], &test), on_kernels(&test)]
}
