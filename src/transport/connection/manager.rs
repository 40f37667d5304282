//! The state that a rank shares with the service thread about its connections: the rank asks for them here, and the
//! service thread delivers them here.

use crate::error::{Error, Result};
use crate::sys::lock;
use crate::transport::byte_counts::ByteCounters;
use crate::transport::byte_stream::ByteStream;
use crate::transport::shm::Segment;
use crate::transport::{ByteCounts, ExitReason, Traffic};
use crate::types::FastMap;
use crate::wire::handshake::Frame;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Each socket's receive buffer holds at least this much. That is more than a peer may send eagerly, so the peer's
/// destroy need not wait until this rank receives.
const RECEIVE_BUFFER_BYTES: i32 = 256 << 10;

/// Names one of a rank's links.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkId {
    pub peer: usize,
    pub traffic: Traffic,
}

enum ConnectionState {
    Dialing,
    SettingUpRdma,
    /// The connection waits for its link to take it.
    Ready(ByteStream),
    Taken,
    Failed(Error),
}

#[derive(Default)]
struct State {
    connections: FastMap<LinkId, ConnectionState>,
    byte_counters: FastMap<LinkId, Arc<ByteCounters>>,
    /// The connections that the rank has asked for, and that the service thread has yet to start dialing.
    wanted_dials: Vec<LinkId>,
    /// For each peer, its address on the connection that was made last.
    peer_addresses: FastMap<usize, SocketAddr>,
    peers_on_rdma: BTreeSet<usize>,
    /// What a peer that dials is told, once the rank has exited.
    exit_notice: Option<Error>,
}

pub struct ConnectionManager {
    /// The communicator's public id, which frames carry.
    pub communicator_id: [u8; 16],
    pub rank: usize,
    pub ranks: usize,
    /// The rank sleeps on this segment's doorbell.
    segment: Arc<Segment>,
    state: Mutex<State>,
    /// For each peer, whether a point-to-point connection has been made. The rank polls these without the lock.
    has_p2p_connection: Box<[AtomicBool]>,
    pub wake_service: Box<dyn Fn() + Send + Sync>,
}

/// The methods that the rank calls.
impl ConnectionManager {
    pub fn new(
        communicator_id: [u8; 16],
        rank: usize,
        ranks: usize,
        segment: Arc<Segment>,
        wake_service: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let has_p2p_connection = (0..ranks).map(|_| AtomicBool::new(false)).collect();
        Self { communicator_id, rank, ranks, segment, state: Mutex::default(), has_p2p_connection, wake_service }
    }

    /// Returns the connection for a link, or why it could not be made. Until either is there it returns `None`, and the
    /// first such call has the peer dialed. The rank's doorbell rings when it is worth calling again.
    pub fn take_connection(&self, peer: usize, traffic: Traffic) -> Option<Result<ByteStream>> {
        let link = LinkId { peer, traffic };
        let mut state = lock(&self.state);
        match state.connections.get(&link) {
            None => {
                state.connections.insert(link, ConnectionState::Dialing);
                state.wanted_dials.push(link);
                (self.wake_service)();
                None
            }
            Some(ConnectionState::Ready(_)) => match state.connections.insert(link, ConnectionState::Taken) {
                Some(ConnectionState::Ready(byte_stream)) => Some(Ok(byte_stream)),
                _ => unreachable!("the state cannot change under the lock"),
            },
            Some(ConnectionState::Failed(failure)) => Some(Err(failure.clone())),
            Some(ConnectionState::Dialing | ConnectionState::SettingUpRdma | ConnectionState::Taken) => None,
        }
    }

    /// Returns the counters of a link, and records that this rank has opened it.
    pub fn byte_counters(&self, peer: usize, traffic: Traffic) -> Arc<ByteCounters> {
        lock(&self.state).byte_counters.entry(LinkId { peer, traffic }).or_default().clone()
    }

    /// Whether either rank has opened a link to the other.
    pub fn is_linked_to(&self, peer: usize) -> bool {
        let state = lock(&self.state);
        let has_opened = |traffic| state.byte_counters.contains_key(&LinkId { peer, traffic });
        state.peer_addresses.contains_key(&peer)
            || has_opened(Traffic::Collectives)
            || has_opened(Traffic::PointToPoint)
    }

    /// Whether a point-to-point connection with `peer` has been made, so that it may have sent something.
    pub fn has_p2p_connection(&self, peer: usize) -> bool {
        self.has_p2p_connection[peer].load(Relaxed)
    }

    /// Returns the address of `peer` on the connection that was made last, if any was.
    pub fn address_of(&self, peer: usize) -> Option<SocketAddr> {
        lock(&self.state).peer_addresses.get(&peer).copied()
    }

    pub fn has_rdma_to(&self, peer: usize) -> bool {
        lock(&self.state).peers_on_rdma.contains(&peer)
    }

    /// Sends an exit notice on each connection that the rank never took, and to each peer that dials later.
    pub fn close(&self, exit_reason: &ExitReason) {
        let state = &mut *lock(&self.state);
        let exit_notice = state.exit_notice.get_or_insert_with(|| exit_reason.clone().into_error(self.rank));
        for connection in std::mem::take(&mut state.connections).into_values() {
            if let ConnectionState::Ready(byte_stream) = connection {
                let _ = byte_stream.socket().send(&Frame::abort(exit_notice).encode(), None);
            }
        }
    }
}

/// The methods that the service thread calls.
impl ConnectionManager {
    pub fn take_wanted_dials(&self) -> Vec<LinkId> {
        std::mem::take(&mut lock(&self.state).wanted_dials)
    }

    /// Returns the byte counts of the two links to `peer`, indexed by [`Traffic`]. The progress count is this rank's.
    pub fn byte_counts_to(&self, peer: usize, progress_count: u64) -> [ByteCounts; 2] {
        let state = lock(&self.state);
        let counts_of = |traffic| match state.byte_counters.get(&LinkId { peer, traffic }) {
            Some(counters) => counters.byte_counts(progress_count),
            None => ByteCounts::default(),
        };
        [counts_of(Traffic::Collectives), counts_of(Traffic::PointToPoint)]
    }

    /// Returns what a peer that dials is told, if the rank has exited.
    pub fn exit_notice(&self) -> Option<Error> {
        lock(&self.state).exit_notice.clone()
    }

    pub fn is_dialing(&self, peer: usize, traffic: Traffic) -> bool {
        matches!(lock(&self.state).connections.get(&LinkId { peer, traffic }), Some(ConnectionState::Dialing))
    }

    /// Whether to accept a connection that `peer` has dialed. When two ranks dial each other at once, both keep the
    /// connection that the lower rank has dialed.
    pub fn accepts_dial_from(&self, peer: usize, traffic: Traffic) -> bool {
        match lock(&self.state).connections.get(&LinkId { peer, traffic }) {
            None => true,
            Some(ConnectionState::Dialing) => peer < self.rank,
            Some(_) => false,
        }
    }

    pub fn begin_rdma_setup(&self, peer: usize, traffic: Traffic) {
        lock(&self.state).connections.insert(LinkId { peer, traffic }, ConnectionState::SettingUpRdma);
    }

    /// Leaves a finished connection, or the reason why there is none, for the rank to take, and wakes the rank.
    pub fn deliver(&self, peer: usize, traffic: Traffic, outcome: Result<ByteStream>) {
        let link = LinkId { peer, traffic };
        let mut state = lock(&self.state);
        if let Ok(byte_stream) = &outcome {
            byte_stream.socket().grow_receive_buffer(RECEIVE_BUFFER_BYTES);
            if byte_stream.is_rdma() {
                state.peers_on_rdma.insert(peer);
            }
            if let Some(address) = byte_stream.socket().peer_address() {
                state.peer_addresses.insert(peer, address);
            }
        }
        // A failed RDMA set-up counts too, so that a receive from any rank opens the link and finds the error.
        let was_setting_up_rdma = matches!(state.connections.get(&link), Some(ConnectionState::SettingUpRdma));
        if traffic == Traffic::PointToPoint && (outcome.is_ok() || was_setting_up_rdma) {
            self.has_p2p_connection[peer].store(true, Relaxed);
        }
        if state.exit_notice.is_none() {
            let connection = match outcome {
                Ok(byte_stream) => ConnectionState::Ready(byte_stream),
                Err(failure) => ConnectionState::Failed(failure),
            };
            state.connections.insert(link, connection);
        }
        drop(state);
        self.segment.wake_rank(self.segment.rank);
    }
}
