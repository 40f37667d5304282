//! Checks the schedules that the cost model chooses, without any transport.
//!
//! `links.rs` runs all ranks' ops on symbols instead of numbers, through `symbolic_case.rs` and `symbolic_rank.rs`.
//! `link_traffic.rs` counts the bytes and rounds of calls of real sizes.

mod hop_deadlines;
mod link_traffic;
mod links;
mod rounds;
mod shm;
mod symbolic_case;
mod symbolic_rank;
