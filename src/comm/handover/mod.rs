//! Decides which thread polls a communicator, and when its background thread has to be woken.
//!
//! `tests/loom.rs` compiles `protocol.rs` with loom's atomics, so that file imports nothing but `super::atomic`.

mod protocol;

pub use protocol::{Handover, Holder, Round};

use std::sync::atomic;
