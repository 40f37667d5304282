//! `gxcl trace`: shows, compares, checks and exports traces of tensors in the MTRC file format, which `GXCL_TRACE` writes.
//!
//! Start with `command.rs`. Each subcommand has a file or a folder: `show.rs`, `diff`, `check.rs` (with `recompute.rs`) and
//! `export.rs`. They read through `file.rs` and `value.rs`, and none copies a tensor into memory.

mod check;
mod command;
mod diff;
mod export;
mod file;
mod recompute;
mod show;
mod value;

pub use command::{Command, main};
