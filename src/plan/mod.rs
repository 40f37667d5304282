//! Algorithm choice. Everything here is a pure function of what all ranks agree on.

pub mod board;
