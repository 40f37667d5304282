//! The cost model: every choice of algorithm and of piece size, and every threshold behind those choices.
//!
//! There is one file for each way in which ranks can reach each other: `shm.rs` for ranks that all share a host,
//! `links.rs` for ranks on several hosts, and `gpu.rs` for GPUs that share scratch memory. Between hosts,
//! `link_costs.rs` estimates each algorithm's time from the latency and bandwidth in `link_parameters.rs`.
//!
//! A choice must never depend on anything that only one rank knows, or the ranks would wait for different things.

mod gpu;
mod link_costs;
mod link_parameters;
mod links;
mod shm;

pub use gpu::{GpuAlgorithm, GpuSchedule, TILE_BUFFER_BYTES, choose_gpu_schedule, reduces_on_gpus_first};
pub use link_parameters::{LinkParameters, Measurement};
#[cfg(test)]
pub(super) use links::{LinkSizes, link_algorithms_for, link_schedule};
pub use links::{MAX_FUSED_CALLS, choose_link_schedule, is_worth_fusing};
pub use shm::{add_alltoallv_data_steps, choose_shm_schedule, enlarge_zero_copy_pieces};
