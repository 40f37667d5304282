//! Helpers for the tests here and in `tests/cuda`. A test file takes the common ones, and the C API, with
//! `use crate::support::*`.
//!
//! The test's own thread only forks children and waits for them. Whatever calls the library runs in a child.
//! Read `jobs.rs` first, which starts the ranks of a test, and then `comm.rs`, which wraps the C calls.

pub mod call;
pub mod cases;
mod comm;
mod counter;
mod data;
mod jobs;
pub mod malloc;
mod process;
pub mod relay;
pub mod request;
mod results;
mod temp_folder;
mod time;
pub mod tool;
pub mod virtual_network;

pub use comm::*;
pub use counter::*;
pub use data::*;
pub use gxcl::capi::gxclResult_t::*;
pub use gxcl::capi::*;
pub use jobs::*;
pub use process::*;
pub use results::*;
pub use std::ptr::{null, null_mut};
pub use temp_folder::*;
pub use time::*;
