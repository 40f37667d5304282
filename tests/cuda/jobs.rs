//! Ranks with GPUs.

use crate::gpu::Gpu;
use crate::support::*;

pub fn start_on_gpus(ranks: usize, body: impl Fn(Comm, Gpu)) -> Vec<Child> {
    let job = unique_name();
    let start = |rank| {
        Child::spawn(|| {
            place_in(&job, rank, ranks);
            let (gpu, comm) = (Gpu::open(rank), Comm::from_env());
            body(comm, gpu);
        })
    };
    (0..ranks).map(start).collect()
}

/// A process for each rank. They go round the GPUs.
#[track_caller]
pub fn gpu_processes(ranks: usize, body: impl Fn(Comm, Gpu)) {
    for child in start_on_gpus(ranks, body) {
        child.join();
    }
}

/// A thread for each rank, all on the first GPU.
#[track_caller]
pub fn gpu_threads(ranks: usize, body: impl Fn(Comm, Gpu) + Sync) {
    isolated(|| {
        let (id, gpu, body) = (unique_id(), Gpu::open(0), &body);
        std::thread::scope(|scope| {
            for rank in 0..ranks {
                scope.spawn(move || (gpu.enter(), body(Comm::init(id, rank, ranks), gpu)).1);
            }
        })
    });
}

/// Returns the log. All ranks that have peers must have passed the test of peer memory.
#[track_caller]
pub fn on_peer_memory(body: impl FnOnce()) -> String {
    let log = log_of(&[("GXCL_TRANSPORTS", "cuda-peer"), ("GXCL_DEBUG", "INFO")], body);
    let (staging, alone) = (log.matches("with host staging").count(), log.matches("for 1 ranks").count());
    assert!(log.contains("with cuda-peer") && staging == alone, "{log}");
    log
}

/// Staged through shared memory and through TCP, and over peer memory. Returns the logs.
#[track_caller]
pub fn on_each_path(test: impl Fn()) -> [String; 3] {
    [log_of(&[("GXCL_TRANSPORTS", "shm")], &test), log_of(&[("GXCL_TRANSPORTS", "tcp")], &test), on_peer_memory(&test)]
}
