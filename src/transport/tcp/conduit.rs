//! What a link's bytes go through: its TCP connection, or an RDMA pipe beside that.

use crate::sys::socket::{PollSet, Socket};
use crate::sys::{View, ViewMut, clock};
use crate::transport::rdma::Pipe;
use std::cell::{Cell, RefCell};
use std::io;
use std::time::{Duration, Instant};

/// Beside a pipe, the connection is looked at once in this many reads that find nothing, and after each sleep.
const READS_A_LOOK: u32 = 256;
/// A card may confirm a write before it reports its arrival, so the connection's last word can overtake that.
const LAST_WRITES: Duration = Duration::from_millis(10);
/// A look at a socket spares it a lock that arriving data needs, but is a second system call before each arrival. That
/// pays only if it is quicker than this.
const QUICK_LOOK: Duration = Duration::from_nanos(250);

pub struct Conduit {
    pub socket: Socket,
    looks_first: bool,
    rdma: Option<Box<Rdma>>,
}

struct Rdma {
    /// Arming it for a sleep has to poll it.
    pipe: RefCell<Pipe>,
    reads_to_look: Cell<u32>,
    /// When the connection first had something to say.
    stirred_at: Option<Instant>,
}

impl Conduit {
    pub fn new(socket: Socket, pipe: Option<Pipe>) -> Self {
        let time_a_look = |_| (clock::now(), socket.is_readable(), clock::now());
        Self {
            looks_first: (0..4).map(time_a_look).any(|(start, _, end)| end - start < QUICK_LOOK),
            socket,
            rdma: pipe.map(|pipe| Box::new(Rdma { pipe: pipe.into(), reads_to_look: Cell::new(0), stirred_at: None })),
        }
    }

    pub fn is_rdma(&self) -> bool {
        self.rdma.is_some()
    }

    /// As [`Socket::write`].
    #[inline]
    pub fn write(&mut self, parts: [View; 2]) -> io::Result<Option<usize>> {
        let Some(rdma) = &mut self.rdma else { return self.socket.write(parts) };
        let written = rdma.pipe.get_mut().write(parts)?;
        // A socket would refuse the write. Without that, a rank that only sends would not see its peer go.
        let is_stuck = written == 0 && (parts.iter().any(|part| !part.is_empty()) || rdma.pipe.get_mut().is_lending());
        if is_stuck && rdma.peer_has_closed(&self.socket) {
            return Err(io::Error::other("the connection was closed"));
        }
        Ok((written > 0).then_some(written))
    }

    /// Whether what has been written may still be read from where it was.
    #[inline]
    pub fn is_lending(&mut self) -> bool {
        self.rdma.as_mut().is_some_and(|rdma| rdma.pipe.get_mut().is_lending())
    }

    /// Stops the card, if it may still read a caller's buffer.
    pub fn let_go(&mut self) {
        self.rdma.take_if(|rdma| rdma.pipe.get_mut().is_lending());
    }

    /// As [`Socket::read`]. `is_unlikely` after a read that found nothing.
    #[inline]
    pub fn read(&mut self, target: ViewMut, is_unlikely: bool) -> io::Result<Option<usize>> {
        let Some(rdma) = &mut self.rdma else {
            let is_empty = is_unlikely && self.looks_first && !self.socket.is_readable();
            return if is_empty { Ok(None) } else { self.socket.read(target) };
        };
        let has_closed = rdma.peer_has_closed(&self.socket);
        match rdma.pipe.get_mut().read(target) {
            Ok(0) | Err(_) if has_closed => self.socket.read(target),
            Ok(0) => Ok(None),
            // The peer may be about to say why.
            Err(_) if rdma.stirred_at.is_some() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The bytes sent that the peer's host has not confirmed.
    pub fn unacknowledged(&self) -> usize {
        let Some(rdma) = &self.rdma else { return self.socket.unacknowledged() };
        rdma.reads_to_look.set(0);
        rdma.pipe.borrow().unacknowledged()
    }

    pub fn watch(&self, set: &mut PollSet, reading: bool, writing: bool) {
        let Some(rdma) = &self.rdma else { return set.add_for(&self.socket, reading, writing) };
        rdma.reads_to_look.set(0);
        // An idle connection is always writable, which ends the sleep at once.
        let has_news = !rdma.pipe.borrow_mut().watch(set);
        set.add_for(&self.socket, rdma.stirred_at.is_none(), has_news);
    }
}

impl Rdma {
    /// A peer writes to the connection only as it goes.
    fn peer_has_closed(&mut self, socket: &Socket) -> bool {
        match self.reads_to_look.get() {
            0 if self.stirred_at.is_none() => {
                self.stirred_at = socket.is_readable().then(clock::now);
                self.reads_to_look.set(READS_A_LOOK);
            }
            left => self.reads_to_look.set(left.saturating_sub(1)),
        }
        self.stirred_at.is_some_and(|at| clock::now() >= at + LAST_WRITES)
    }
}
