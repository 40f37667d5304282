//! `gxcl plan`: says whether a model fits some devices, how to split it over them, and what to tell an engine.
//!
//! Start with `command.rs`. `source.rs` finds the model on disk or, with `hub.rs` and `http.rs`, on Hugging Face. `model/`
//! reads its headers, and `workload.rs` turns them into entries. An *entry* is one thing to place: the embedding, a layer
//! or the output head. `cluster.rs` describes the devices, from the flags or from `doctor.rs`.
//!
//! `pipeline.rs` runs the library's two placers. `split/` compares the ways in which an engine can use the devices.
//! `report.rs` prints both, and `emit/` prints a split in an engine's terms.

mod cluster;
mod command;
mod doctor;
mod emit;
mod http;
mod hub;
mod model;
mod options;
mod pipeline;
mod report;
mod source;
mod split;
mod units;
mod workload;

pub use command::main;
pub use options::Options;
