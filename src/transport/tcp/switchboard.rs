//! Where a rank asks for connections, and the service thread leaves them.

use super::gauge::Gauge;
use super::{Conduit, News};
use crate::error::{Error, Result};
use crate::sys::lock;
use crate::transport::report::Flow;
use crate::transport::shm::{Board, Departure};
use crate::transport::{Ticket, Traffic};
use crate::wire::handshake::Frame;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// More than a peer may send before this rank receives, so that its destroy need not wait for that.
const UNREAD_BYTES: i32 = 256 << 10;

enum Line {
    Dialing,
    /// Connected, while RDMA is being set up.
    Upgrading,
    /// Until the rank takes it.
    Connected(Option<Conduit>),
    Failed(Error),
}

#[derive(Default)]
pub(super) struct State {
    lines: BTreeMap<(usize, Traffic), Line>,
    gauges: BTreeMap<(usize, Traffic), Arc<Gauge>>,
    /// The lines that the service thread has yet to dial.
    orders: Vec<(usize, Traffic)>,
    pub questions: BTreeMap<usize, Ticket>,
    pub news: BTreeMap<usize, News>,
    /// The peer's end of the connection that was made last.
    addresses: BTreeMap<usize, SocketAddr>,
    on_rdma: BTreeSet<usize>,
    /// What a caller is told once the rank has gone.
    farewell: Option<Error>,
}

pub struct Switchboard {
    /// The communicator's public id, which frames carry.
    pub id: [u8; 16],
    pub rank: usize,
    pub ranks: usize,
    pub board: Arc<Board>,
    pub(super) state: Mutex<State>,
    callers: Box<[AtomicBool]>,
    pub wake_service: Box<dyn Fn() + Send + Sync>,
}

/// The rank's side.
impl Switchboard {
    pub fn new(
        id: [u8; 16],
        rank: usize,
        ranks: usize,
        board: Arc<Board>,
        wake_service: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let callers = (0..ranks).map(|_| AtomicBool::new(false)).collect();
        Self { id, rank, ranks, board, state: Mutex::default(), callers, wake_service }
    }

    /// Asks for a connection, and returns it once it is there. The doorbell rings when it is.
    pub(super) fn take(&self, peer: usize, traffic: Traffic) -> Option<Result<Conduit>> {
        let state = &mut *lock(&self.state);
        match state.lines.get_mut(&(peer, traffic)) {
            Some(Line::Connected(conduit)) => return conduit.take().map(Ok),
            Some(Line::Failed(failure)) => return Some(Err(failure.clone())),
            Some(Line::Dialing | Line::Upgrading) => {}
            None => {
                state.lines.insert((peer, traffic), Line::Dialing);
                state.orders.push((peer, traffic));
                (self.wake_service)();
            }
        }
        None
    }

    pub(super) fn gauge(&self, peer: usize, traffic: Traffic) -> Arc<Gauge> {
        lock(&self.state).gauges.entry((peer, traffic)).or_default().clone()
    }

    /// Whether either rank has opened a link to the other.
    pub fn is_linked_to(&self, peer: usize) -> bool {
        let state = lock(&self.state);
        state.addresses.contains_key(&peer)
            || state.gauges.range((peer, Traffic::Collectives)..=(peer, Traffic::Transfers)).count() > 0
    }

    pub fn has_called(&self, peer: usize) -> bool {
        self.callers[peer].load(Relaxed)
    }

    pub fn address_of(&self, peer: usize) -> Option<SocketAddr> {
        lock(&self.state).addresses.get(&peer).copied()
    }

    pub fn has_rdma_to(&self, peer: usize) -> bool {
        lock(&self.state).on_rdma.contains(&peer)
    }

    /// Turns away later callers, and those whose connections the rank never took.
    pub fn close(&self, departure: &Departure) {
        let state = &mut *lock(&self.state);
        let farewell = state.farewell.get_or_insert_with(|| departure.clone().into_error(self.rank));
        for line in std::mem::take(&mut state.lines).into_values() {
            if let Line::Connected(Some(Conduit { socket, .. })) = line {
                let _ = socket.send(&Frame::abort(farewell).encode(), None);
            }
        }
    }
}

/// The service thread's side.
impl Switchboard {
    pub fn take_orders(&self) -> Vec<(usize, Traffic)> {
        std::mem::take(&mut lock(&self.state).orders)
    }

    pub(super) fn flows_to(&self, peer: usize, epoch: u64) -> [Flow; 2] {
        let gauges = &lock(&self.state).gauges;
        let flow = |traffic| gauges.get(&(peer, traffic)).map(|gauge| gauge.flow(epoch)).unwrap_or_default();
        [Traffic::Collectives, Traffic::Transfers].map(flow)
    }

    pub fn farewell(&self) -> Option<Error> {
        lock(&self.state).farewell.clone()
    }

    pub fn is_dialing(&self, peer: usize, traffic: Traffic) -> bool {
        matches!(lock(&self.state).lines.get(&(peer, traffic)), Some(Line::Dialing))
    }

    /// When two ranks dial each other at once, the lower rank's call stands.
    pub fn wants_call_from(&self, peer: usize, traffic: Traffic) -> bool {
        match lock(&self.state).lines.get(&(peer, traffic)) {
            Some(Line::Dialing) => peer < self.rank,
            Some(_) => false,
            None => true,
        }
    }

    pub fn upgrading(&self, peer: usize, traffic: Traffic) {
        lock(&self.state).lines.insert((peer, traffic), Line::Upgrading);
    }

    pub fn connected(&self, peer: usize, traffic: Traffic, outcome: Result<Conduit>) {
        let mut state = lock(&self.state);
        let was_upgrading = matches!(state.lines.get(&(peer, traffic)), Some(Line::Upgrading));
        if let Ok(conduit @ Conduit { socket, .. }) = &outcome {
            state.on_rdma.extend(conduit.is_rdma().then_some(peer));
            socket.make_room_for(UNREAD_BYTES);
            state.addresses.extend(socket.peer_address().map(|address| (peer, address)));
        }
        self.callers[peer].fetch_or(traffic == Traffic::Transfers && (outcome.is_ok() || was_upgrading), Relaxed);
        if state.farewell.is_none() {
            state
                .lines
                .insert((peer, traffic), outcome.map_or_else(Line::Failed, |conduit| Line::Connected(Some(conduit))));
        }
        drop(state);
        self.board.ring(self.board.rank);
    }
}
