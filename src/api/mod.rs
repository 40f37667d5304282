//! The safe Rust interface, on top of [`crate::raw`]. It runs on the caller's thread.
//!
//! Read `communicator.rs` first, then `calls.rs`, where each collective checks its slices and becomes a raw call.
//! `blocking.rs` offers those calls as methods of a communicator, `group.rs` collects them, and `request.rs` lets them
//! run in the background. The types in `buffers.rs` make the compiler keep a buffer borrowed until its call is complete.

mod blocking;
mod buffers;
mod calls;
mod communicator;
mod element;
mod exchange;
mod gpu;
mod group;
mod host_buffer;
mod init;
mod range;
mod request;

pub use buffers::{Blocks, GroupBuffer, Input, Output};
pub use calls::Calls;
pub use communicator::{Communicator, NewCommunicator, PreMulSum};
pub use element::Element;
pub use exchange::{Arrivals, Chunk, Part, Payload, Received, SparePool};
pub use gpu::{CudaStream, DeviceBuffer};
pub use group::Group;
pub use host_buffer::{HostBuffer, RegisteredBuffer};
pub use init::{Init, PendingInit};
pub use range::TimelineRange;
pub use request::{OwnedRequest, Scope, scope};
