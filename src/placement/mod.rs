//! Which device each entry of a model goes to. Entry 0 is the embedding, then come the layers, then the output head.

pub mod ds4;
mod planner;

pub use planner::{Device, Entry, plan};

/// A device's index, or `None` for the CPU.
pub type Tier = Option<usize>;
