//! Runs collectives over links between pairs of ranks, where some ranks are on other hosts.
//!
//! A call goes through the rounds of its schedule. Every packet's tag is the hash of the sender's calls so far,
//! and is compared before the payload is touched, so agreement costs no round trip.
//!
//! Small calls that are queued behind the current one are *fused* with it: they run at the same time, so that their
//! packets share system calls and round trips. Each link still carries the packets of one call after those of another,
//! so peers need not fuse their calls alike. A fused call enters the flight recorder, and its timeouts start, only when
//! it comes to the front of the queue.
//!
//! The code runs on whichever thread drives the call. Read `engine.rs` first. `call_state.rs` does a call's local work,
//! `packets.rs` moves its packets, and `stall.rs` explains why it is not moving. `scheduler.rs` gets its schedule, from the
//! parameters that `link_meter.rs` learns.

mod call_state;
mod engine;
mod fused_calls;
mod link_meter;
mod packets;
mod participants;
mod scheduler;
mod scratch_pool;
mod stall;

pub use engine::LinkEngine;
