//! Finds out why a rank's operations have stalled, and applies the timeouts.
//!
//! A rank probes only the peers that it waits for. Every chain of waits ends at a rank that is silent (the liveness
//! timeout), at one that has not made its call (the arrival timeout), at data that does not move (the hop timeout), or
//! in a cycle. The rank next to that end fails, and the others learn why from its exit.
//!
//! The thread that drives the communicator runs all of it, in a stall check before each sleep. Read `stall_check.rs`
//! first. Most other files each add one reason to give up.

mod arrival_timeout;
mod cycle_search;
mod hop_timeout;
mod indirect_dependencies;
mod link_progress;
mod quiet_peer;
mod stall_check;
mod state;
mod wait_edge;

pub use state::Monitor;
