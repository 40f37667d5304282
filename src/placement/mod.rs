//! Decides which device each part of a model goes to.
//!
//! The parts are called entries. Entry 0 is the embedding, then come the layers, and the last is the output head. Everything
//! here is a pure function, and runs on the caller's thread.
//!
//! Read `planner.rs` first: [`plan`] finds the best placement. [`ds4`] reproduces the greedy one of the ds4 inference
//! engine.

pub mod ds4;
mod planner;
mod tier;

pub use planner::{Device, Entry, plan};
pub use tier::Tier;
