//! A `libcuda.so.1` for tests. It is a model of CUDA that is as hostile as the documentation allows:
//!
//! - Device pointers are addresses that the CPU cannot touch.
//! - Work on streams starts late, at random, and in any order that its dependencies allow.
//! - Kernels run in an interpreter of their PTX, which checks every access. Each block has a cache that only a release
//!   or an acquire crosses. Strong stores can arrive late, warps run in random order, and blocks pause.
//! - A free waits for the device, and keeps other threads from submitting work meanwhile.
//!
//! `settings` lists the variables that make it more hostile still.
//!
//! `api` has the exported functions, which run on the program's threads. They keep streams, events and captures in
//! `streams`, and submit jobs to a `device`. Each device has a thread that runs its jobs, and with them the interpreter
//! in `ptx`. Read `device.rs` first.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod api;
mod counts;
mod device;
mod graph;
mod handle;
mod job;
mod ptx;
mod regions;
mod settings;
mod status;
mod streams;
