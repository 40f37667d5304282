//! Follows the bytes on one link that a stalled operation waits for, and runs its hop timer.

use crate::health::PeerWait;
use crate::health::probe::PeerProbe;
use crate::health::status::Report;
use std::time::Duration;

/// A write that does not fit counts as stuck once the bytes before it have not moved for this long.
const STUCK_BACKLOG: Duration = Duration::from_millis(300);
/// A connection is replaced when bytes that the peer has sent stay away for this long, although its heartbeats come. The time
/// doubles with each replacement that does not help.
const FIRST_REPLACEMENT_AFTER: Duration = Duration::from_secs(1);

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
    /// Since when the rank has known of bytes that have been sent and do not arrive.
    missing_since: Option<Duration>,
    /// How often the connection has been replaced since a byte last arrived.
    replacements: u32,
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
            self.missing_since = None;
            self.replacements = 0;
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
        // An outage that ends before the liveness timeout is only a delay, and the link needs a moment after it.
        let has_outage_ended = probe.has_ended_silence();
        if !peer_wait.has_arrived(report, collectives_begun) {
            self.hop_timer_start = None;
        } else if is_peer_occupied || has_outage_ended || self.hop_timer_start.is_none() {
            self.hop_timer_start = Some(probe.answered_at);
        }
    }

    /// Returns true once each time that the link's connection should be replaced.
    ///
    /// The sender notices most outages itself. It cannot if the outage has lost this end's news of room in its buffer.
    pub fn needs_new_connection(&mut self, peer_wait: &PeerWait, probe: &PeerProbe, now: Duration) -> bool {
        let is_missing = probe.report().is_some_and(|report| peer_wait.awaits_sent_bytes(report));
        if !is_missing || peer_wait.link_status.is_connecting || probe.is_suspiciously_silent(now) {
            self.missing_since = None;
            return false;
        }
        let delay = FIRST_REPLACEMENT_AFTER.saturating_mul(2u32.saturating_pow(self.replacements));
        // A report from before the time was up may have overtaken the data.
        let is_due = probe.asked_at >= self.missing_since.get_or_insert(now).saturating_add(delay);
        if is_due {
            self.missing_since = None;
            self.replacements += 1;
        }
        is_due
    }

    /// Whether the network has nothing left to do for the wait, so that only the peer can end it.
    pub fn is_quiet(&self, peer_wait: &PeerWait, peer: &Report, now: Duration) -> bool {
        let is_draining = self.backlog.is_some() && now < self.backlog_changed_at + STUCK_BACKLOG;
        !is_draining && !peer_wait.is_in_flight(peer)
    }
}
