//! Carries out collectives on host memory, by the schedules that `crate::schedule` makes.
//!
//! Everything here is a state machine that whichever thread drives the communicator polls. Nothing blocks, except
//! briefly to explain a failure, and nothing keeps a timeout: a stalled call only describes what it waits for to
//! `health`.
//!
//! Read `dispatch.rs` first. It passes each call to `shm` if all ranks share a host, and to `links` otherwise.

pub mod alltoallv_counts;
mod dispatch;
mod links;
mod peer_links;
pub mod shm;

pub use dispatch::Collectives;
