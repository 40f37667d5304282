//! `gxcl status`: asks a running job what its ranks are doing, and says what holds it up.
//!
//! Start with `command.rs`. It asks twice, `measurement.rs` takes the difference of the counters, and `verdict.rs` judges
//! that. `text.rs`, `json.rs` and `prometheus.rs` are the three forms of output. `jobs.rs` finds the processes to ask.

mod command;
mod jobs;
mod json;
mod measurement;
mod prometheus;
mod text;
mod verdict;

pub use command::{Options, main};
