//! The C interface. `include/gxcl.h` is generated from this module, comments included.
//!
//! Every pointer must be NULL, which is refused where a value is needed, or valid for what its function says.
#![allow(unsafe_code, non_camel_case_types, non_snake_case, clippy::missing_safety_doc)]

mod boundary;
mod collectives;
mod comm;
mod config;
mod configured;
mod encryption;
mod group;
mod hints;
mod library;
mod memory;
mod operators;
mod properties;
mod recovery;
mod relay;
/// cbindgen:ignore
mod shim;
mod transfers;
mod types;
mod versioned;

pub use collectives::*;
pub use comm::*;
pub use config::*;
pub use configured::*;
pub use encryption::*;
pub use group::*;
pub use hints::*;
pub use library::*;
pub use memory::*;
pub use operators::*;
pub use properties::*;
pub use recovery::*;
pub use relay::*;
pub use transfers::*;
pub use types::*;
