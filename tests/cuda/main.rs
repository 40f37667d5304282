//! Device communicators, on whichever `libcuda.so.1` the loader finds: that of tests/driver, or a real one.
//! The tests in `model` need the former. As in tests/suite, everything runs in forked children.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod conformance;
mod driver;
mod failures;
mod gpu;
mod graphs;
mod jobs;
mod lifecycle;
mod model;
mod siblings;
mod streams;
#[allow(dead_code)]
#[path = "../suite/support/mod.rs"]
mod support;
mod transfers;
