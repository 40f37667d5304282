//! The counters as a program gets them.

use std::time::Duration;

/// What one rank has done on one communicator.
///
/// A call that does not wait reads no clock. So a call is timed from its first wait, and a wait of a few microseconds
/// may be missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The time since the init.
    pub elapsed: Duration,
    /// The collectives, sends and receives that have completed.
    pub calls: u64,
    /// How many of the calls were collectives.
    pub collectives: u64,
    /// The size of each call's larger buffer, summed over the calls.
    pub bytes: u64,
    pub time_in_calls: Duration,
    /// The part of the time in calls in which the rank could do nothing but wait.
    pub time_waiting: Duration,
    /// How often a connection to a peer has been replaced.
    pub reconnects: u64,
}

/// What one rank has done with one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerCounters {
    /// The sends to the peer and the receives from it that have completed.
    pub calls: u64,
    /// The bytes of those sends, and of the collectives of a communicator that spans hosts.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// How long the rank has waited for the first sign of the peer in a call.
    pub arrival_wait: Duration,
    /// How long it has waited for the peer after that.
    pub transfer_wait: Duration,
    /// The calls in which it has waited 0.1 ms or more for the peer to arrive.
    pub late_calls: u64,
    pub reconnects: u64,
    /// Over TCP, for how much of the last half second data has been on its way to the peer, in percent.
    pub link_busy_percent: u64,
    /// Over TCP, the shortest round trip to the peer. It is zero until data has been sent.
    pub round_trip: Duration,
}

impl Counters {
    /// Returns what has been counted since an earlier reading.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            calls: self.calls.saturating_sub(earlier.calls),
            collectives: self.collectives.saturating_sub(earlier.collectives),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            time_in_calls: self.time_in_calls.saturating_sub(earlier.time_in_calls),
            time_waiting: self.time_waiting.saturating_sub(earlier.time_waiting),
            reconnects: self.reconnects.saturating_sub(earlier.reconnects),
        }
    }
}

impl PeerCounters {
    /// Returns what has been counted since an earlier reading. The figures of the link stay the latest ones.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(earlier.calls),
            bytes_sent: self.bytes_sent.saturating_sub(earlier.bytes_sent),
            bytes_received: self.bytes_received.saturating_sub(earlier.bytes_received),
            arrival_wait: self.arrival_wait.saturating_sub(earlier.arrival_wait),
            transfer_wait: self.transfer_wait.saturating_sub(earlier.transfer_wait),
            late_calls: self.late_calls.saturating_sub(earlier.late_calls),
            reconnects: self.reconnects.saturating_sub(earlier.reconnects),
            ..*self
        }
    }

    /// Returns all the time that the rank has waited for the peer.
    pub fn total_wait(&self) -> Duration {
        self.arrival_wait.saturating_add(self.transfer_wait)
    }
}
