//! Everything that calls the CUDA driver.
//!
//! The code here runs on the threads that call gxcl. A proxy thread never comes here while a kernel waits for its
//! commands, since any CUDA call may block behind that very kernel. The probe at init has to, and so it has
//! a watchdog.
//!
//! Read `launch.rs` first. From the bottom up, the files are:
//!
//! - `driver`, `context`, `stream`, `stream_context`, `capture`, `memory` and `kernel`: thin wrappers of CUDA's objects.
//! - `resources` and `scratch`: what one communicator needs on a GPU. `gpu` keeps them between communicators.
//! - `guard`: a communicator's hold on those. `init` makes one, and tests the GPU with it.
//! - `gpu_info` and `peers`: what ranks tell each other at init, and how they open each other's memory.
//! - `arguments` and `launch`: putting the kernel on streams. `barrier` joins the launches of ranks that share a GPU in one process.
#![allow(unsafe_code)]

mod arguments;
mod barrier;
mod capture;
mod context;
mod driver;
mod gpu;
mod gpu_info;
mod guard;
mod init;
mod kernel;
mod launch;
pub mod memory;
mod peers;
mod resources;
mod scratch;
mod stream;
mod stream_context;

pub use arguments::room_for_direct_work;
pub use barrier::PendingLaunch;
pub use capture::Capture;
pub use context::{Context, ContextGuard, DevicePreference};
pub use driver::Driver;
pub use gpu::Gpu;
pub use gpu_info::GpuInfo;
pub use guard::{ColocatedRank, ResourceGuard};
pub use launch::{KernelLaunch, LaunchEntry};
pub use peers::ScratchPlace;
