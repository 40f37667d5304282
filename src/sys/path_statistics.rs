//! What the kernel has learned about the path of a TCP connection.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct PathStatistics {
    pub shortest_round_trip: Duration,
    /// How fast the peer has lately acknowledged data, in bytes per second.
    pub delivery_rate: u64,
    /// All bytes that the peer has acknowledged.
    pub delivered_bytes: u64,
}
