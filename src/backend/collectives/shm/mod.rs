//! Runs collectives through the shared segment, where all ranks are on one host.
//!
//! All ranks number the steps of their calls alike. In a call's first step every rank sets its sequence flag, whatever
//! the algorithm, and a rank reads nothing before it has seen every peer's flag carry its own hash of the calls so far.
//! Agreement thus costs no round trip. A rank writes a data buffer or a step header again only when every peer has
//! completed the step that used it last.
//!
//! The code runs on whichever thread drives the call. Read `engine.rs` first, which moves a call through its steps, and
//! then `one_shot.rs`, the simplest of the algorithms. `fast_path.rs` is the engine unrolled for calls of one step.
//! `copy_tuning.rs` and `reply_buffer.rs` only make copies faster, and `cpu_sharing.rs` only makes waits shorter.

mod call_state;
mod copy_tuning;
mod counts_step;
mod cpu_sharing;
mod engine;
mod fast_path;
mod one_shot;
mod reply_buffer;
mod scatter;
mod stall;
mod step;
mod two_shot;

pub use call_state::ShmCallState;
pub use engine::ShmEngine;
pub use fast_path::FastPathOutcome;
