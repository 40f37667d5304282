//! Collective communication for models that are split over CPUs, GPUs and machines, in the style of NCCL.
//!
//! | To | Use |
//! |---|---|
//! | join the other ranks, and make blocking calls on slices | [`Communicator`], or [`Init`] for more choices |
//! | run several calls together | [`Group`] |
//! | overlap calls with other work | [`scope`] or [`OwnedRequest`] |
//! | put calls on a CUDA stream | [`Communicator::on_stream`] and [`DeviceBuffer`] |
//! | write bindings for another language | [`raw`] |
//! | call gxcl from C or C++ | `include/gxcl.h`, which [`capi`] implements |
//!
//! `examples/` has whole programs, and `docs/internals/architecture.md` explains how the library works.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("gxcl runs on Linux, on x86-64 and AArch64");

// Each group imports only from the groups above it.
mod config;
mod error;
mod types;

mod sys;

mod log;

mod counters;
pub mod placement;
pub mod timeline;
pub mod trace;
pub mod wire;

mod reduce;

mod schedule;

mod transport;

mod health;

mod service;

mod bootstrap;

mod backend;

mod comm;
pub mod raw;

mod api;
#[doc(hidden)]
pub mod device;
pub mod host;

#[cfg(test)]
mod simulation;

#[path = "../capi/mod.rs"]
pub mod capi;

pub use api::*;
#[doc(hidden)]
pub use backend::relay;
pub use bootstrap::{Launch, UniqueId, is_launched, query_launch};
pub use comm::Route;
pub use config::set_encryption_key;
pub use counters::{Counters, PeerCounters};
pub use error::{Error, ErrorKind, Result};
pub use log::{LogCallback, Severity, set_log_callback};
pub use raw::{DevicePreference, Reduction, Request, SessionId};
pub use reduce::oracle;
pub use types::{ElementType, MAX_RANKS, Operator};
