//! The C interface. `include/gxcl.h` is generated from this module, comments included.
//!
//! A function converts its arguments, and makes one call of [`crate::raw`], on the caller's thread. There is a file for
//! each family of functions. Read `boundary.rs` first, which turns results and panics into return codes, and then
//! `collectives.rs`.
//!
//! Every pointer must be NULL, which is refused where a value is needed, or valid for what its function says.
#![allow(unsafe_code, non_camel_case_types, non_snake_case, clippy::missing_safety_doc)]
// The comments are written for C, where `counts[r]` is no link.
#![allow(rustdoc::broken_intra_doc_links)]

mod boundary;
mod collectives;
mod comm;
mod config;
mod configured;
mod counters;
/// cbindgen:ignore
mod ds4;
mod encryption;
mod exchange;
mod group;
/// cbindgen:ignore
mod handles;
mod hints;
mod launch;
mod library;
mod memory;
/// cbindgen:ignore
mod open_group;
mod operators;
mod placement;
mod properties;
mod recovery;
mod relay;
mod request;
/// cbindgen:ignore
mod shim;
mod trace;
mod transfers;
mod types;
mod versioned;

pub use collectives::*;
pub use comm::*;
pub use config::*;
pub use configured::*;
pub use counters::*;
pub use ds4::*;
pub use encryption::*;
pub use exchange::*;
pub use group::*;
pub use hints::*;
pub use launch::*;
pub use library::*;
pub use memory::*;
pub use operators::*;
pub use placement::*;
pub use properties::*;
pub use recovery::*;
pub use relay::*;
pub use request::*;
pub use trace::*;
pub use transfers::*;
pub use types::*;
pub use versioned::GXCL_API_MAGIC;
