//! Reads and writes a connected TCP socket without blocking.

use crate::sys::socket::Socket;
use crate::sys::{View, ViewMut, clock};
use std::io;
use std::time::Duration;

/// Polling a socket before reading it spares the socket a lock that arriving data needs, but adds a system call before
/// each arrival. That pays only if a poll is quicker than this.
const QUICK_POLL: Duration = Duration::from_nanos(250);
/// A poll is timed up to this many times, since any one timing may be disturbed.
const POLL_TIMINGS: usize = 4;

pub struct TcpStream {
    pub socket: Socket,
    polls_before_reading: bool,
}

fn poll_time(socket: &Socket) -> Duration {
    let start = clock::now();
    socket.is_readable();
    clock::now() - start
}

impl TcpStream {
    pub fn new(socket: Socket) -> Self {
        let polls_before_reading = (0..POLL_TIMINGS).any(|_| poll_time(&socket) < QUICK_POLL);
        Self { socket, polls_before_reading }
    }

    /// Writes what fits of the two parts, and returns how much, or `None` if nothing fits.
    #[inline]
    pub fn write(&self, parts: [View; 2]) -> io::Result<Option<usize>> {
        self.socket.write(parts)
    }

    /// Returns how much was read: `None` if nothing has arrived, and 0 at the end of the stream.
    #[inline]
    pub fn read(&self, target: ViewMut, last_read_was_empty: bool) -> io::Result<Option<usize>> {
        if last_read_was_empty && self.polls_before_reading && !self.socket.is_readable() {
            return Ok(None);
        }
        self.socket.read(target)
    }
}
