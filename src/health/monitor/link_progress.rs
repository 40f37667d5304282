//! Follows the bytes on one link that a stalled operation waits for, and runs its hop timer.

use crate::health::PeerWait;
use crate::health::probe::PeerProbe;
use crate::health::status::Report;
use std::time::Duration;

/// A write that does not fit counts as stuck once the bytes before it have not moved for this long.
const STUCK_BACKLOG: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct LinkProgress {
    /// The wait's progress count at the last check.
    progress_count: Option<u64>,
    /// When the timeouts of the wait were last restarted.
    pub stalled_since: Duration,
    bytes_received: u64,
    /// The bytes that the peer has received, as it last reported.
    bytes_delivered: u64,
    /// While a write does not fit, the bytes before it that the network has yet to deliver.
    backlog: Option<usize>,
    backlog_changed_at: Duration,
    /// Since when both ranks have been in the call with nothing moving on the link.
    pub hop_timer_start: Option<Duration>,
}

impl LinkProgress {
    /// Restarts the timeouts if the waiting operation itself has made progress since the last check.
    pub fn note_progress_count(&mut self, progress_count: u64, now: Duration) {
        if self.progress_count.replace(progress_count) != Some(progress_count) {
            self.restart_timeouts(now);
        }
    }

    pub fn restart_timeouts(&mut self, now: Duration) {
        self.stalled_since = now;
        self.hop_timer_start = None;
    }

    /// Takes in the latest byte counts. Any movement towards the peer restarts the hop timer.
    pub fn update_counts(&mut self, peer_wait: &PeerWait, probe: &mut PeerProbe, now: Duration) {
        if self.bytes_received != peer_wait.link_status.byte_counts.received {
            self.bytes_received = peer_wait.link_status.byte_counts.received;
            probe.note_data_received(now);
        }
        if self.backlog != peer_wait.link_status.backlog {
            self.backlog = peer_wait.link_status.backlog;
            self.backlog_changed_at = now;
            self.hop_timer_start = None;
        }
        let bytes_delivered = probe.report().map_or(0, |report| report.byte_counts(peer_wait.traffic()).received);
        if self.bytes_delivered != bytes_delivered {
            self.bytes_delivered = bytes_delivered;
            self.hop_timer_start = None;
        }
    }

    /// Starts, restarts or stops the hop timer. The probe's report must be from after the stall began.
    ///
    /// A peer that makes progress elsewhere, or that is itself waiting, restarts the timer. The step that is really
    /// late is then another one, which has a timer of its own.
    pub fn update_hop_timer(&mut self, peer_wait: &PeerWait, probe: &PeerProbe, collectives_begun: u64) {
        let Some(report) = probe.report() else { return };
        let is_peer_occupied = probe.is_peer_polling && !peer_wait.is_in_flight(report);
        if !peer_wait.has_arrived(report, collectives_begun) {
            self.hop_timer_start = None;
        } else if is_peer_occupied || self.hop_timer_start.is_none() {
            self.hop_timer_start = Some(probe.answered_at);
        }
    }

    /// Whether the network has nothing left to do for the wait, so that only the peer can end it.
    pub fn is_quiet(&self, peer_wait: &PeerWait, peer: &Report, now: Duration) -> bool {
        let is_draining = self.backlog.is_some() && now < self.backlog_changed_at + STUCK_BACKLOG;
        !is_draining && !peer_wait.is_in_flight(peer)
    }
}
