//! How a back end tells the [`Monitor`](super::Monitor) what its stalled operations wait for.

use super::status::{CollectiveState, Report};
use crate::schedule::links::HopTimeout;
use crate::transport::{LinkStatus, Traffic};
use crate::types::Message;

/// Everything that one rank's operations wait for, at one moment.
#[derive(Default)]
pub struct WaitDescription {
    pub collective_state: CollectiveState,
    /// An upper bound on the number of collective calls that the rank will have begun once its queue is empty.
    pub collectives_issued: u64,
    /// The peers that the operations wait for. A peer appears at most once for each kind of [`Traffic`].
    pub peer_waits: Vec<PeerWait>,
    /// The oldest unmatched receive from any source. It waits for no peer in particular.
    pub any_source_receive: Option<Message>,
    /// The hop budget in nanoseconds, from which the back end computes each [`PeerWait::hop_timeout`].
    pub hop_budget_nanos: u64,
    /// True if every outstanding operation belongs to the one call that the rank is in, and none is blocked behind
    /// another call of its group. Otherwise the rank may still act, so a peer that waits for it may yet be served.
    pub is_one_call: bool,
    /// Requests are independent of each other, so progress on one must not restart the timeouts of another.
    pub has_requests: bool,
    /// It changes whenever a collective of the rank makes progress.
    pub collective_progress_count: u64,
}

impl WaitDescription {
    /// Adds a peer that the current collective waits for.
    pub fn add_collective_peer(&mut self, peer: usize, link_status: LinkStatus, hop_timeout: HopTimeout) {
        let progress_count = Some(self.collective_progress_count);
        self.peer_waits.push(PeerWait {
            peer,
            reason: WaitReason::Collective,
            link_status,
            hop_timeout,
            progress_count,
        });
    }
}

/// A peer that must act, or whose data must arrive, before an operation can finish.
#[derive(Clone, Copy)]
pub struct PeerWait {
    pub peer: usize,
    pub reason: WaitReason,
    pub link_status: LinkStatus,
    /// How long the step may take once both ranks are in the call.
    pub hop_timeout: HopTimeout,
    /// It changes whenever the waiting collective, or any send or receive with this peer, makes progress. Without
    /// it, any progress of the rank restarts the timeouts.
    pub progress_count: Option<u64>,
}

/// A peer that an operation waits for, as the counters see it.
#[derive(Clone, Copy)]
pub struct AwaitedPeer {
    pub peer: usize,
    /// Whether the rank has had any sign of the peer in this call.
    pub has_arrived: bool,
}

/// Which operation waits for a peer, and how far it has got.
#[derive(Clone, Copy)]
pub enum WaitReason {
    /// The rank's collective or its finalize waits.
    Collective,
    /// A send or a receive waits for the peer to call its counterpart.
    Unmatched(Message),
    /// A send waits for room on the link, and needs no call of the peer's.
    LinkFull(Message),
    /// A send or a receive has been matched, and waits for its payload to cross the link.
    Matched(Message),
}

impl PeerWait {
    /// Returns the send or the receive that waits, unless a collective does.
    pub fn message(&self) -> Option<Message> {
        match self.reason {
            WaitReason::Collective => None,
            WaitReason::Unmatched(message) | WaitReason::LinkFull(message) | WaitReason::Matched(message) => {
                Some(message)
            }
        }
    }

    pub fn traffic(&self) -> Traffic {
        match self.reason {
            WaitReason::Collective => Traffic::Collectives,
            _ => Traffic::PointToPoint,
        }
    }

    /// Whether this rank waits for bytes that the peer has already sent.
    pub fn awaits_sent_bytes(&self, peer: &Report) -> bool {
        self.link_status.byte_counts.awaits_bytes_of(peer.byte_counts(self.traffic()))
    }

    /// Whether the network holds something that this rank or the peer waits for.
    pub fn is_in_flight(&self, peer: &Report) -> bool {
        let ours = self.link_status.byte_counts;
        let theirs = peer.byte_counts(self.traffic());
        self.link_status.is_connecting || ours.awaits_bytes_of(theirs) || theirs.awaits_bytes_of(ours)
    }

    /// Whether the peer has made the call that this rank waits for. This rank has begun `collectives_begun`
    /// collectives.
    pub fn has_arrived(&self, peer: &Report, collectives_begun: u64) -> bool {
        match self.reason {
            WaitReason::Collective => peer.collectives_begun() >= collectives_begun,
            WaitReason::Unmatched(_) | WaitReason::LinkFull(_) => self.is_in_flight(peer),
            WaitReason::Matched(_) => true,
        }
    }
}
