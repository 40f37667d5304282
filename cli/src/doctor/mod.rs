//! `gxcl doctor`: describes the host and, under a launcher, tests the link between each pair of ranks in each direction.
//!
//! One missing rank or one broken link would fail a communicator of the whole job, so the doctor never makes one. Rank 0
//! has a communicator of two with each other rank (`control.rs`), over which it sends requests (`agent.rs`). Each test of a
//! link gets a fresh communicator of two (`link_test.rs`), and every wait has a limit.
//!
//! Start with `command.rs`, and then `survey.rs`, which is rank 0's work. It fills in `report.rs`, which is also the JSON
//! document. `advice.rs` judges that, and `text.rs` prints it.

mod advice;
mod agent;
mod arrivals;
mod command;
mod control;
mod dial;
mod host;
mod link_test;
mod memory;
mod progress;
mod rank_order;
mod report;
mod settings;
mod survey;
mod text;
mod time_limit;

pub use command::{Options, main};
