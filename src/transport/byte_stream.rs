//! Chooses, without an indirect call, which of the two byte streams carries a network link's frames.

use super::rdma::{Pipe, RdmaStream};
use super::tcp::TcpStream;
use crate::sys::socket::{PollSet, Socket};
use crate::sys::{View, ViewMut};
use std::io;

/// Every link has a TCP connection. If it also has an RDMA stream, the data takes that.
pub struct ByteStream {
    tcp: TcpStream,
    rdma: Option<Box<RdmaStream>>,
}

impl ByteStream {
    pub fn over_tcp(socket: Socket) -> Self {
        Self { tcp: TcpStream::new(socket), rdma: None }
    }

    /// Makes an RDMA stream. `socket` is the connection over which `pipe` was set up.
    pub fn over_rdma(pipe: Pipe, socket: Socket) -> Self {
        Self { tcp: TcpStream::new(socket), rdma: Some(Box::new(RdmaStream::new(pipe))) }
    }

    pub fn socket(&self) -> &Socket {
        &self.tcp.socket
    }

    pub fn is_rdma(&self) -> bool {
        self.rdma.is_some()
    }

    /// Writes what fits of the two parts, and returns how much, or `None` if nothing fits.
    #[inline]
    pub fn write(&mut self, parts: [View; 2]) -> io::Result<Option<usize>> {
        match &mut self.rdma {
            Some(rdma) => rdma.write(parts, &self.tcp.socket),
            None => self.tcp.write(parts),
        }
    }

    /// Whether an RDMA adapter may still read a buffer that was passed to [`Self::write`].
    #[inline]
    pub fn is_reading_callers_buffer(&mut self) -> bool {
        self.rdma.as_mut().is_some_and(|rdma| rdma.is_reading_callers_buffer())
    }

    /// Destroys the RDMA stream if it may still read a caller's buffer, since nothing else stops the adapter.
    pub fn release_callers_buffer(&mut self) {
        if self.is_reading_callers_buffer() {
            self.rdma = None;
        }
    }

    /// Returns how much was read: `None` if nothing has arrived, and 0 at the end of the stream.
    #[inline]
    pub fn read(&mut self, target: ViewMut, last_read_was_empty: bool) -> io::Result<Option<usize>> {
        match &mut self.rdma {
            Some(rdma) => rdma.read(target, &self.tcp.socket),
            None => self.tcp.read(target, last_read_was_empty),
        }
    }

    /// Returns the bytes sent that the peer's host has not confirmed.
    pub fn unacknowledged(&self) -> usize {
        match &self.rdma {
            Some(rdma) => rdma.unacknowledged(),
            None => self.socket().unacknowledged(),
        }
    }

    /// Adds what to sleep on until the stream can be read or written.
    pub fn add_to_poll_set(&self, set: &mut PollSet, reading: bool, writing: bool) {
        match &self.rdma {
            Some(rdma) => rdma.add_to_poll_set(set, self.socket()),
            None => set.add_for(self.socket(), reading, writing),
        }
    }
}
