//! Black-box tests of the C API, with ranks in real processes and threads.
//!
//! The test process never uses the library itself. Everything runs in forked children, which have a time limit, their
//! own environment and their own descriptors. Read `support/mod.rs` first; after that each file stands alone.
//!
//! `cargo test --test suite` runs the default tier. The other tests are `#[ignore]`d, and `scripts/test` selects them by
//! their module path: `timed::` needs an idle machine, `network::` needs network namespaces, `rdma::` needs Soft-RoCE,
//! and all other ignored tests make up the slow tier.
//!
//! Almost every `unsafe` block here is a C call whose buffers are in plain sight, so those have no `SAFETY` comments.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod arguments;
mod conformance;
mod counters;
mod encryption;
mod exchange;
mod failures;
mod fused_calls;
mod group_order;
mod groups;
mod host_alloc;
mod init_from_env;
mod lifecycle;
mod log_callback;
mod log_file;
mod matching;
mod mismatches;
mod network;
mod non_blocking;
mod programs;
mod rdma;
mod recovery;
mod relay;
mod rendezvous;
mod requests;
mod resources;
mod rust_api;
mod shortages;
mod status;
mod support;
mod tcp;
mod timed;
mod timelines;
mod traces;
mod transfers;
mod verdicts;
