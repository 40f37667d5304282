//! Tests of device communicators, on whichever `libcuda.so.1` the loader finds: that of tests/driver, or a real one.
//!
//! The tests in `model` need the test driver. As in tests/suite, every test runs in forked children. `gpu`, `calls` and
//! `jobs` are the helpers that the other files use.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod calls;
mod colocated;
mod conformance;
mod driver;
mod failures;
mod gpu;
mod graphs;
mod group_order;
mod hosts;
mod jobs;
mod kernel_path;
mod lifecycle;
mod model;
mod safe_api;
mod streams;
#[allow(dead_code)]
#[path = "../suite/support/mod.rs"]
mod support;
mod transfers;
