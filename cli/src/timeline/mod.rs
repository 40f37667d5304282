//! `gxcl timeline`: merges the files that `GXCL_TIMELINE` has recorded into one, in the Trace Event format.
//!
//! Start with `command.rs`. `job.rs` reads the files, and finds the events that are parts of one call. `clocks.rs` puts
//! all hosts on one clock, `waits.rs` says whom each call has waited for, and `trace_events.rs` writes the result.

mod clocks;
mod command;
mod job;
mod trace_events;
mod waits;

pub use command::{Options, main};
