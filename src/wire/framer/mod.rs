//! Cuts frames from a non-blocking byte stream, and writes frames to one. The caller does the I/O, on its own thread.
//!
//! There are two levels. The lower one only tracks the progress of one frame, and never touches the heap:
//!
//! - [`IncomingFrame`] checks a header and its limit, and then counts and checksums the payload wherever the caller
//!   has put it. A link uses it to read a payload straight into the user's buffer.
//! - [`OutgoingFrame`] remembers how much of a frame has been written, while the payload stays in the user's buffer.
//!
//! The upper level owns the memory, for connections that handle whole frames:
//!
//! - [`FrameReader`] assembles one frame after another, and grows each payload only as its bytes arrive.
//! - [`WriteQueue`] holds the buffers that the stream has not taken yet.
//!
//! Read `incoming.rs` first.

mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;

pub use incoming::{FramePart, FrameReader, IncomingFrame, PayloadBuffer};
pub use outgoing::{OutgoingFrame, WriteQueue};
