//! Where a rank asks for connections, and the service thread leaves them.

use crate::error::{Error, Result};
use crate::sys::lock;
use crate::sys::socket::Socket;
use crate::transport::Traffic;
use crate::transport::shm::{Board, Departure, History};
use crate::wire::handshake::Frame;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// More than a peer may send before this rank receives, so that its destroy need not wait for that.
const UNREAD_BYTES: i32 = 256 << 10;

/// What a rank can ask the service thread to get from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Connect(Traffic),
    /// Its latest calls.
    Inquire,
}

enum Line {
    Dialing,
    /// Until the rank takes it.
    Connected(Option<Socket>),
    Failed(Error),
}

#[derive(Default)]
struct State {
    lines: HashMap<(usize, Traffic), Line>,
    errands: Vec<(usize, Errand)>,
    /// `None` until the answer comes.
    inquiries: HashMap<usize, Option<Result<History>>>,
    /// The peer's end of the connection that was made last.
    addresses: HashMap<usize, SocketAddr>,
    /// What a caller is told once the rank has gone.
    farewell: Option<Error>,
}

pub struct Switchboard {
    /// The communicator's public id, which frames carry.
    pub id: [u8; 16],
    pub rank: usize,
    pub ranks: usize,
    pub board: Arc<Board>,
    state: Mutex<State>,
    callers: Box<[AtomicBool]>,
    wake_service: Box<dyn Fn() + Send + Sync>,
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
    pub(super) fn take(&self, peer: usize, traffic: Traffic) -> Option<Result<Socket>> {
        let state = &mut *lock(&self.state);
        match state.lines.get_mut(&(peer, traffic)) {
            Some(Line::Connected(socket)) => return socket.take().map(Ok),
            Some(Line::Failed(failure)) => return Some(Err(failure.clone())),
            Some(Line::Dialing) => {}
            None => {
                state.lines.insert((peer, traffic), Line::Dialing);
                state.errands.push((peer, Errand::Connect(traffic)));
                (self.wake_service)();
            }
        }
        None
    }

    /// Asks for a peer's latest calls, and returns them once they are there; or why the peer has gone.
    pub fn inquire(&self, peer: usize) -> Option<Result<History>> {
        let state = &mut *lock(&self.state);
        match state.inquiries.get(&peer) {
            Some(Some(_)) => return state.inquiries.remove(&peer)?,
            Some(None) => {}
            None => {
                state.inquiries.insert(peer, None);
                state.errands.push((peer, Errand::Inquire));
                (self.wake_service)();
            }
        }
        None
    }

    pub fn has_called(&self, peer: usize) -> bool {
        self.callers[peer].load(Relaxed)
    }

    pub fn address_of(&self, peer: usize) -> Option<SocketAddr> {
        lock(&self.state).addresses.get(&peer).copied()
    }

    /// Turns away later callers, and those whose connections the rank never took.
    pub fn close(&self, departure: &Departure) {
        let state = &mut *lock(&self.state);
        let farewell = state.farewell.get_or_insert_with(|| departure.clone().into_error(self.rank));
        for line in state.lines.drain().map(|line| line.1) {
            if let Line::Connected(Some(socket)) = line {
                let _ = socket.send(&Frame::abort(farewell).encode(), None);
            }
        }
    }
}

/// The service thread's side.
impl Switchboard {
    pub fn take_errands(&self) -> Vec<(usize, Errand)> {
        std::mem::take(&mut lock(&self.state).errands)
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
            Some(Line::Connected(_) | Line::Failed(_)) => false,
            None => true,
        }
    }

    pub fn connected(&self, peer: usize, traffic: Traffic, outcome: Result<Socket>) {
        let mut state = lock(&self.state);
        if let Ok(socket) = &outcome {
            socket.make_room_for(UNREAD_BYTES);
            state.addresses.extend(socket.peer_address().map(|address| (peer, address)));
            self.callers[peer].fetch_or(traffic == Traffic::Transfers, Relaxed);
        }
        if state.farewell.is_none() {
            state
                .lines
                .insert((peer, traffic), outcome.map_or_else(Line::Failed, |socket| Line::Connected(Some(socket))));
        }
        drop(state);
        self.board.ring(self.board.rank);
    }

    pub fn answered(&self, peer: usize, history: Result<History>) {
        lock(&self.state).inquiries.insert(peer, Some(history));
        self.board.ring(self.board.rank);
    }
}
