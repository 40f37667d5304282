//! The state that a rank shares with the service thread about its connections: the rank asks for them here, and the
//! service thread delivers them here.

use super::callbacks::Callbacks;
use super::dialer::Welcome;
use crate::counters::LiveCounters;
use crate::error::{Error, Result};
use crate::sys::lock;
use crate::sys::socket::{Address, Socket};
use crate::transport::byte_counts::ByteCounters;
use crate::transport::byte_stream::ByteStream;
use crate::transport::shm::Segment;
use crate::transport::tcp::{Need, ResumableStream, SharedStream};
use crate::transport::{ByteCounts, ExitReason, Traffic};
use crate::types::FastMap;
use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Names one of a rank's links.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkId {
    pub peer: usize,
    pub traffic: Traffic,
}

enum ConnectionState {
    Dialing,
    SettingUpRdma,
    /// The byte stream waits for its link to take it.
    Ready(ByteStream),
    Taken,
    Failed(Error),
}

#[derive(Default)]
struct State {
    connections: FastMap<LinkId, ConnectionState>,
    byte_counters: FastMap<LinkId, Arc<ByteCounters>>,
    /// For each peer, its address on the connection that was made last.
    peer_ips: FastMap<usize, IpAddr>,
    /// For each peer, the address at which this rank has last dialed it with success.
    dialed_ips: FastMap<usize, IpAddr>,
    /// The peers to which a link has had a connection.
    linked_peers: BTreeSet<usize>,
    peers_on_rdma: BTreeSet<usize>,
    /// What a peer that dials is told, once the rank has exited.
    exit_notice: Option<Error>,
}

/// What the links have asked of the service thread. It has a lock of its own, because a stream asks while it is locked.
struct Needs {
    queue: Mutex<VecDeque<(LinkId, Need)>>,
    wake_service: Arc<dyn Fn() + Send + Sync>,
}

impl Needs {
    fn add(&self, link: LinkId, need: Need) {
        lock(&self.queue).push_back((link, need));
        (self.wake_service)();
    }
}

pub struct ConnectionManager {
    /// The communicator's public id, which frames carry.
    pub communicator_id: [u8; 16],
    pub rank: usize,
    pub ranks: usize,
    pub callbacks: Arc<Callbacks>,
    /// The rank sleeps on this segment's doorbell.
    segment: Arc<Segment>,
    state: Mutex<State>,
    needs: Arc<Needs>,
    /// For each peer, whether a point-to-point connection has been made. The rank polls these without the lock.
    has_p2p_connection: Box<[AtomicBool]>,
}

/// The methods that the rank calls.
impl ConnectionManager {
    pub fn new(
        communicator_id: [u8; 16],
        rank: usize,
        ranks: usize,
        segment: Arc<Segment>,
        wake_service: Arc<dyn Fn() + Send + Sync>,
    ) -> Self {
        Self {
            communicator_id,
            rank,
            ranks,
            callbacks: Arc::new(Callbacks::new(wake_service.clone())),
            segment,
            state: Mutex::default(),
            needs: Arc::new(Needs { queue: Mutex::default(), wake_service }),
            has_p2p_connection: (0..ranks).map(|_| AtomicBool::new(false)).collect(),
        }
    }

    pub fn wake_service(&self) {
        (self.needs.wake_service)();
    }

    /// Returns the byte stream for a link, or why it could not be made. Until either is there it returns `None`, and the
    /// first such call has the peer dialed. The rank's doorbell rings when it is worth calling again.
    pub fn take_connection(&self, peer: usize, traffic: Traffic) -> Option<Result<ByteStream>> {
        let link = LinkId { peer, traffic };
        let mut state = lock(&self.state);
        match state.connections.get(&link) {
            None => {
                state.connections.insert(link, ConnectionState::Dialing);
                self.add_need(link, Need::FirstConnection);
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

    /// Has the service thread replace the connection of a link on which bytes that the peer has sent do not arrive.
    pub fn replace_connection(&self, peer: usize, traffic: Traffic) {
        self.add_need(LinkId { peer, traffic }, Need::Replacement);
    }

    /// Returns the counters of a link, and records that this rank has opened it.
    pub fn byte_counters(&self, peer: usize, traffic: Traffic) -> Arc<ByteCounters> {
        lock(&self.state).byte_counters.entry(LinkId { peer, traffic }).or_default().clone()
    }

    /// Whether either rank has opened a link to the other.
    pub fn is_linked_to(&self, peer: usize) -> bool {
        let state = lock(&self.state);
        let has_opened = |traffic| state.byte_counters.contains_key(&LinkId { peer, traffic });
        state.linked_peers.contains(&peer) || has_opened(Traffic::Collectives) || has_opened(Traffic::PointToPoint)
    }

    /// Whether a point-to-point connection with `peer` has been made, so that it may have sent something.
    pub fn has_p2p_connection(&self, peer: usize) -> bool {
        self.has_p2p_connection[peer].load(Relaxed)
    }

    /// Returns the address of `peer` on the connection that was made last, if any was.
    pub fn last_ip_of(&self, peer: usize) -> Option<IpAddr> {
        lock(&self.state).peer_ips.get(&peer).copied()
    }

    /// Returns an address at which `peer` would answer if it were alive. A firewall may refuse dials to an address that the
    /// peer has only dialed from, so such an address is the second choice.
    pub fn proven_ip_of(&self, peer: usize) -> Option<IpAddr> {
        let state = lock(&self.state);
        state.dialed_ips.get(&peer).or(state.peer_ips.get(&peer)).copied()
    }

    /// As [`Self::last_ip_of`], but `None` until a link to the peer has had a connection.
    pub fn linked_ip_of(&self, peer: usize) -> Option<IpAddr> {
        let state = lock(&self.state);
        state.peer_ips.get(&peer).copied().filter(|_| state.linked_peers.contains(&peer))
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
                byte_stream.send_exit_notice(exit_notice);
            }
        }
    }

    /// Changes what a peer that dials is told. The rank must have exited.
    pub fn replace_exit_notice(&self, exit_notice: Error) {
        lock(&self.state).exit_notice = Some(exit_notice);
    }
}

/// The methods that the service thread calls.
impl ConnectionManager {
    pub fn new_stream(&self, link: LinkId) -> SharedStream {
        let needs = self.needs.clone();
        Arc::new(Mutex::new(ResumableStream::new(self.rank, link.peer, Box::new(move |need| needs.add(link, need)))))
    }

    pub fn add_need(&self, link: LinkId, need: Need) {
        self.needs.add(link, need);
    }

    pub fn next_need(&self) -> Option<(LinkId, Need)> {
        lock(&self.needs.queue).pop_front()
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

    /// Remembers the address at which a dial has reached `peer`, as the first one to dial next time.
    pub fn note_dialed_address(&self, peer: usize, welcome: &Welcome) {
        if let Some(Address::Tcp(address)) = welcome.dialed_address {
            lock(&self.state).dialed_ips.insert(peer, address.ip());
        }
    }

    /// Remembers the address that `peer` has on a connection, whichever end has dialed.
    pub fn note_address(&self, peer: usize, socket: &Socket) {
        if let Some(address) = socket.peer_address() {
            lock(&self.state).peer_ips.insert(peer, address.ip());
        }
    }

    pub fn begin_rdma_setup(&self, link: LinkId) {
        lock(&self.state).connections.insert(link, ConnectionState::SettingUpRdma);
    }

    /// Leaves a link's byte stream, or the reason why there is none, for the rank to take, and wakes the rank.
    pub fn deliver(&self, link: LinkId, outcome: Result<ByteStream>) {
        let mut state = lock(&self.state);
        if let Ok(byte_stream) = &outcome {
            state.linked_peers.insert(link.peer);
            if byte_stream.is_rdma() {
                state.peers_on_rdma.insert(link.peer);
            }
        }
        // A failed RDMA set-up counts too, so that a receive from any rank opens the link and finds the error.
        let was_setting_up_rdma = matches!(state.connections.get(&link), Some(ConnectionState::SettingUpRdma));
        if link.traffic == Traffic::PointToPoint && (outcome.is_ok() || was_setting_up_rdma) {
            self.has_p2p_connection[link.peer].store(true, Relaxed);
        }
        if state.exit_notice.is_none() {
            let connection = match outcome {
                Ok(byte_stream) => ConnectionState::Ready(byte_stream),
                Err(failure) => ConnectionState::Failed(failure),
            };
            state.connections.insert(link, connection);
        }
        drop(state);
        self.wake_rank();
    }

    pub fn counters(&self) -> LiveCounters<'_> {
        self.segment.counters()
    }

    pub fn wake_rank(&self) {
        self.segment.wake_rank(self.segment.rank);
    }
}
