//! `gxcl plan`: shows how a model's layers would be placed on GPUs, by gxcl's planner and by the packer of the ds4 engine.
//!
//! Start with `command.rs`. `model/` reads the sizes from the model's files, the library's `placement` module places
//! them, and `report.rs` prints the result. An *entry* is one thing to place: the embedding, a layer or the output head.

mod command;
mod model;
mod report;

pub use command::{Options, main};
