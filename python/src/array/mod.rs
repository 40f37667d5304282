//! Borrows the memory of a Python object, without a copy. It runs on the caller's thread, with the GIL.
//!
//! Read `argument.rs` first, which chooses among the three ways to get at the memory: `buffer_protocol.rs`, `torch.rs`
//! and `dlpack.rs`. Each of those returns the [`memory::Memory`] that it has found.

mod argument;
mod buffer_protocol;
mod dlpack;
mod element_names;
mod memory;
mod torch;

pub use argument::{Access, Array};
pub use element_names::element_named;
