//! An interpreter for as much of PTX as gxcl's kernels use. Anything else is refused when a module is loaded.
//!
//! `parse` runs on the thread that loads a module, and makes the types of `program.rs`, which is the file to read
//! first. The device's thread then runs each `block`, one `warp` at a time, on that block's own `cache` of memory.

mod access;
mod arithmetic;
mod block;
mod cache;
mod page;
mod parse;
mod parse_access;
mod program;
mod registers;
mod warp;

pub use block::Block;
pub use parse::parse;
pub use program::{Kernel, Launch};
