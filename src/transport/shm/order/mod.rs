//! The protocols by which the ranks of a shared segment order their reads and writes, without locks.
//!
//! Every thread that drives a call runs them. Read `steps.rs` first, which passes data from writers to readers.
//! `sleepers.rs` decides who must be woken. `tests/loom.rs` compiles both files with loom's atomics, so they import
//! nothing of the crate but `super::atomic`.

mod sleepers;
mod steps;

pub use sleepers::{Awaited, Sleepers};
pub use steps::{CompletedSteps, PeerProgress, SequenceFlag};

use std::sync::atomic;
