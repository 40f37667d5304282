//! The back end that moves data on the CPU, over shared memory, TCP and RDMA.
//!
//! Read `backend.rs` first. It hands the queue's operations to the state machines in `collectives`, `p2p` and `exchange`,
//! which `engines.rs` holds. `stall.rs` describes to `health` what they wait for, `wait_meter.rs` times those waits,
//! and `shutdown.rs` ends the rank's part. `cpu_balancer.rs` matters only where ranks outnumber their CPUs.
//!
//! The thread that holds the communicator's lock runs it. A device communicator has a host back end too, which its
//! proxy thread runs. That one reaches GPU memory through the trait in `staging.rs`.

mod backend;
mod cpu_balancer;
mod engines;
mod shutdown;
mod snapshot;
mod staging;
mod stall;
mod wait_meter;

pub use backend::HostBackend;
pub use snapshot::MAX_CALLS_IN_LAUNCH;
pub use staging::{KernelWork, Staging};
