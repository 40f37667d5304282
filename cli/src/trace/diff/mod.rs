//! `gxcl trace diff`: pairs the records of two runs, and finds the first that differ.
//!
//! Start with `command.rs`. The records are paired by `by_order.rs` or `by_name.rs`, which hand each pair to
//! `comparison.rs`. That judges it with `tolerance.rs`, measures it with `error_table.rs`, and prints through `printer.rs`.

mod by_name;
mod by_order;
mod command;
mod comparison;
mod error_table;
mod findings;
mod precision;
mod printer;
mod tolerance;

pub use command::{Options, main};
