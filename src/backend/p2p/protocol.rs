//! The packets that carry sends and receives, and the limits of flow control.
//!
//! | Packet | Its tag | Meaning |
//! |---|---|---|
//! | `Eager` | the message's | a small message with its payload, sent at once and paid for with credit |
//! | `RequestToSend` | the message's | announces any other message; these are numbered in the order sent |
//! | `ClearToSend` | that number | a receive has matched the announced message |
//! | `Data` | that number | the next piece of a message that has been cleared |
//! | `Credit` | 0 | returns the credit of eager messages that have been received |
//! | `DeferredEager` | that number | the payload of a small announced message, once there is credit for it |
//! | `WindowCredit` | 0 | grants or returns the credit of a long link, which `window.rs` describes |
//! | `WindowEager` | the message's | the same as `Eager`, but paid for with that credit |
//! | `EarlyData` | that number | the same as `Data`, but paid for with that credit, and sent before the message is cleared |
//!
//! So whatever is on a link can be taken off it into bounded memory, and no message blocks another behind it. A small
//! message never waits for its receive for lack of credit alone. Once all of a message has left as `DeferredEager` or
//! `EarlyData`, the sender ignores a `ClearToSend` for it.
//!
//! A send that is blocked by an earlier call of its group is announced at once, which keeps its place in the order of
//! matching. Its payload follows when it is released. A blocked receive likewise matches at once, and clears its
//! message when it is released.

use crate::error::{Error, error};
use crate::transport::Envelope;

/// The largest message that can go without waiting for its receive.
pub const EAGER_LIMIT: usize = 64 << 10;

/// The credit that a sender starts with. Credit is returned in batches of [`EAGER_LIMIT`]. So a sender whose messages
/// have all been received can always afford the largest.
pub const INITIAL_CREDIT: usize = 2 * EAGER_LIMIT;

/// A large message travels in packets of this size, which are still in cache when a link checksums them.
pub const DATA_PACKET_BYTES: usize = 256 << 10;

/// The most packets that one poll sends to a peer, or takes from it, so that a stream of them cannot keep it from
/// returning.
pub const PACKETS_PER_POLL: usize = 256;

/// The credit that an eager message takes. The minimum also bounds the number of unreceived messages.
pub fn credit_for(bytes: usize) -> usize {
    bytes.next_multiple_of(128).max(4 << 10)
}

#[cold]
pub fn violation(peer: usize, envelope: Envelope) -> Error {
    error!(Remote, "rank {peer} sent {envelope:?}, which breaks the protocol")
}
