//! The result of placing one entry.

/// The index of the device that holds an entry, or `None` for the CPU.
pub type Tier = Option<usize>;
