//! Turns a collective call into the steps that one rank takes. Everything here is a pure function of what all ranks
//! agree on, so all ranks choose alike without talking. It runs on whichever thread drives the call.
//!
//! Read `cost_model` first: it makes every choice of algorithm. `shm` describes a call among the ranks of one host,
//! and `links` a call over links between pairs of ranks. `backend::collectives` carries the schedules out.

pub mod cost_model;
mod layout;
pub mod links;
pub mod shm;
#[cfg(test)]
mod tests;

pub use layout::{Layout, Span, peer_index};
