//! The credit with which a sender keeps a long link full.
//!
//! The basic credit covers a few small messages, and a large message waits a round trip for its receive. On a link with a
//! long round trip both would leave it idle. There the receiver grants a second credit, the *window*, which pays for more
//! small messages and for *early data*, the packets that leave before their receive has matched. The window is granted
//! once. It is no larger than the receiver's socket buffer, so that messages which nobody receives yet do not fill the link.

use super::protocol::INITIAL_CREDIT;
use crate::transport::Link;
use std::time::Duration;

/// A link with a shorter round trip gets no window, since waiting for the receive costs little there.
const MIN_ROUND_TRIP: Duration = Duration::from_micros(150);
/// The window lets a link of up to this bandwidth, 4 GB/s, stay full.
const BYTES_PER_NANO: u128 = 4;
const MAX_WINDOW_BYTES: u128 = 16 << 20;
/// The receiver returns credit when it owes this fraction of the window.
const REFUNDS_PER_WINDOW: usize = 8;
/// A packet's header, and what the kernel or the receiver needs to keep track of it.
const PACKET_OVERHEAD_BYTES: usize = 512;

/// The part of the window that a packet takes.
pub fn window_credit_for(bytes: usize) -> usize {
    bytes + PACKET_OVERHEAD_BYTES
}

/// The receiver's account of the window.
#[derive(Default)]
pub struct GrantedWindow {
    bytes: usize,
    credit_owed: usize,
}

impl GrantedWindow {
    /// Sizes the window for a link, and makes room for it. Returns the credit to grant, if the link needs any.
    pub fn open(&mut self, link: &dyn Link) -> Option<usize> {
        let round_trip = link.path_statistics()?.shortest_round_trip;
        if round_trip < MIN_ROUND_TRIP {
            return None;
        }
        let wanted = (round_trip.as_nanos() * BYTES_PER_NANO).min(MAX_WINDOW_BYTES) as usize;
        // The kernel may give less than this, and counts its own bookkeeping against what it gives.
        let room = link.grow_receive_buffer(2 * (wanted + INITIAL_CREDIT));
        self.bytes = wanted.min(room.saturating_sub(INITIAL_CREDIT));
        (self.bytes > 0).then_some(self.bytes)
    }

    /// Notes that a packet has reached its receive. Returns the credit to return now, if any.
    pub fn refund(&mut self, packet_bytes: usize) -> Option<usize> {
        self.credit_owed += window_credit_for(packet_bytes);
        (self.credit_owed >= self.bytes / REFUNDS_PER_WINDOW).then(|| std::mem::take(&mut self.credit_owed))
    }
}
