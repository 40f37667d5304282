//! Collective communication for models that are split over CPUs, GPUs and machines, in the style of NCCL.
//!
//! C and C++ programs use [`capi`], through `include/gxcl.h`. Rust programs use [`Communicator`].

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("gxcl runs on Linux, on x86-64 and AArch64");

// Each group imports only from the groups above it.
mod config;
mod error;
mod types;

mod sys;

mod log;

pub mod placement;
pub mod trace;
pub mod wire;

mod reduce;

mod plan;

mod transport;

mod engine;
mod health;

mod bootstrap;
mod cuda;
#[doc(hidden)]
pub mod relay;

mod comm;
#[doc(hidden)]
pub mod device;
pub mod host;

#[cfg(test)]
mod simulation;

#[path = "../capi/mod.rs"]
pub mod capi;

pub use bootstrap::{UniqueId, is_launched};
pub use comm::{Arrivals, Chunk, Communicator, Element, Part, Payload, Received, Route, SparePool};
pub use error::{Error, ErrorKind, Result};
pub use reduce::oracle;
pub use types::{ElementType, MAX_RANKS, Operator};
