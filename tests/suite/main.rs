//! The C interface, exercised by real processes and threads.
//!
//! The test process never uses the library itself. Everything runs in forked children, which have a time limit, their
//! own environment and their own descriptors.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod arguments;
mod conformance;
mod convoys;
mod exchange;
mod failures;
mod groups;
mod host_alloc;
mod lifecycle;
mod network;
mod rdma;
mod recovery;
mod relay;
mod rendezvous;
mod resources;
mod rust_api;
mod shortages;
mod status;
mod support;
mod tcp;
mod timed;
mod traces;
mod transfers;
