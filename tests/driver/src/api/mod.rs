//! The functions that the library exports, with the names and signatures of `cuda.h`.
//!
//! They run on the program's threads. Read `entry.rs` first: it has what they all share.

mod context;
mod entry;
mod graph;
mod green_context;
mod memory;
mod module;
mod stream;
