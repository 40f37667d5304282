//! `gxcl doctor`: describes the host and, under a launcher, measures each pair of ranks.
//!
//! Start with `command.rs`. `host.rs` examines one host, and `pair.rs` measures the connection between two ranks.
//! `rank_order.rs` judges how the ranks are numbered.

mod command;
mod host;
mod pair;
mod rank_order;

pub use command::{Options, main};
