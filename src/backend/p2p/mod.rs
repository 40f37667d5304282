//! Sends and receives between ranks, matched first in, first out on source and tag.
//!
//! `protocol.rs` explains the packets; read it first. `engine.rs` is the entry point, and has a `Peer` (`peer.rs`) for
//! each rank that it has talked to. A peer is a link with a `sender.rs` half and a `receiver.rs` half. Every step takes
//! constant time, however many calls are outstanding.
//!
//! The thread that polls the back end runs all of this. It holds only the ids of operations, and borrows their buffers
//! from the queue for one poll at a time.

mod context;
mod engine;
mod outbox;
mod peer;
mod posted;
mod protocol;
mod receiver;
mod sender;
mod spare_payloads;
mod window;

pub use context::PacketStaging;
pub use engine::PointToPoint;
pub use protocol::{DATA_PACKET_BYTES, EAGER_LIMIT};
