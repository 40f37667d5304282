//! Every protocol by which the ranks of a board order their reads and writes. `tests/loom.rs` compiles the files of
//! this folder with loom's atomics, so they import nothing but `super::atomic`.

mod ring;
mod sleepers;
mod steps;

pub use ring::Ring;
pub use sleepers::{Awaited, Sleepers};
pub use steps::{Done, Floor, Stamp};

use std::sync::atomic;
