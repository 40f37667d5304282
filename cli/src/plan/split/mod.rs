//! Finds the best way to run a model on one device, split by layers, and split by tensors.
//!
//! Start with `comparison.rs`, which tries sets of devices and recommends a split. `layers.rs` and `tensors.rs` each share
//! the model out over one set. A token takes the time to read its bytes from memory, and the time in `traffic.rs`.

pub mod comparison;
pub mod layers;
pub mod outcome;
mod tensors;
mod traffic;
