//! Checks the schedules that the cost model chooses, without any transport.
//!
//! `links.rs` runs all ranks' ops on symbols instead of numbers, through `symbolic_case.rs` and `symbolic_rank.rs`.

mod hop_deadlines;
mod links;
mod shm;
mod symbolic_case;
mod symbolic_rank;
