//! A `libcuda.so.1` for tests. It is a model of CUDA that is as hostile as the documentation allows:
//!
//! - Device pointers are addresses that the CPU cannot touch.
//! - Work on streams starts late, at random, and in any order that its dependencies allow.
//! - Kernels run in an interpreter of their PTX, which checks every access. Each block has a cache that only a release
//!   or an acquire of system scope crosses, and warps run in random order.
//! - A free waits for the device, and keeps other threads from submitting work meanwhile.
//!
//! `settings` lists what makes it worse still.
#![allow(non_snake_case, clippy::missing_safety_doc)]

#[macro_use]
mod entry;
mod context;
mod device;
mod graph;
mod memory;
mod module;
mod ptx;
mod settings;
mod stream;
