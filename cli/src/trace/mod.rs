//! `gxcl trace`: shows, compares and checks traces of tensors in the MTRC file format, which `GXCL_TRACE` writes.
//!
//! Start with `command.rs`. Each subcommand has a file: `show.rs`, `diff.rs` (with `tolerance.rs`) and `check.rs` (with
//! `recompute.rs`). They read through `file.rs` and `value.rs`, and none holds more than one call's records in memory.

mod check;
mod command;
mod diff;
mod file;
mod recompute;
mod show;
mod tolerance;
mod value;

pub use command::{Command, main};
