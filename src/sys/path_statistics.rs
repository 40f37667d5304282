//! What the kernel has learned about the path of a TCP connection.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct PathStatistics {
    pub shortest_round_trip: Duration,
    /// How fast the peer has lately acknowledged data, in bytes per second.
    pub delivery_rate: u64,
    /// All bytes that the peer has acknowledged.
    pub delivered_bytes: u64,
    /// For how long data has been on its way in all, apart from the time in which the peer had no room for more.
    pub busy_time: Duration,
}

/// What the kernel knows of whether a TCP connection still works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionHealth {
    Working,
    /// Several transmissions in a row have had no answer, and the kernel waits ever longer before the next.
    BackingOff,
    /// It has been reset, or has timed out.
    Broken,
}
