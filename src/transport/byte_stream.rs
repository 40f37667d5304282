//! Chooses, without an indirect call, which of the two byte streams carries a network link's frames.

use super::rdma::{Pipe, RdmaStream};
use super::tcp::{ResumableStream, SharedStream};
use crate::error::Error;
use crate::sys::socket::PollSet;
use crate::sys::{View, ViewMut, lock};
use crate::wire::handshake::Frame;
use std::io;
use std::sync::MutexGuard;

/// Every link has a TCP stream. If it also has an RDMA stream, the data takes that. Dropping this closes both.
pub struct ByteStream {
    tcp: SharedStream,
    rdma: Option<Box<RdmaStream>>,
}

/// The outcome of a write.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub bytes: usize,
    /// True if the stream has to be written again, if only with no bytes, before the caller may go on. Either an RDMA
    /// adapter still reads the caller's buffer, or the kernel has yet to take the last encrypted records.
    pub is_unfinished: bool,
    /// True if some bytes have left that only the next write reports. See [`ResumableStream::write_or_defer`].
    pub is_deferred: bool,
}

impl ByteStream {
    pub fn over_tcp(tcp: SharedStream) -> Self {
        Self { tcp, rdma: None }
    }

    /// Makes an RDMA stream. `tcp` is the stream over which `pipe` was set up.
    pub fn over_rdma(pipe: Pipe, tcp: SharedStream) -> Self {
        Self { tcp, rdma: Some(Box::new(RdmaStream::new(pipe))) }
    }

    pub fn tcp(&self) -> MutexGuard<'_, ResumableStream> {
        lock(&self.tcp)
    }

    pub fn is_rdma(&self) -> bool {
        self.rdma.is_some()
    }

    /// Writes what fits of the two parts. `may_defer` promises that the next write starts with the bytes that this one does
    /// not take.
    #[inline]
    pub fn write(&mut self, parts: [View; 2], may_defer: bool) -> io::Result<Written> {
        match &mut self.rdma {
            Some(rdma) => {
                let bytes = rdma.write(parts, &self.tcp)?;
                Ok(Written { bytes, is_unfinished: rdma.is_reading_callers_buffer(), is_deferred: false })
            }
            None => {
                let mut tcp = lock(&self.tcp);
                let bytes = if may_defer { tcp.write_or_defer(parts)? } else { tcp.write(parts)? };
                Ok(Written { bytes, is_unfinished: tcp.has_unsent_bytes(), is_deferred: tcp.has_deferred_bytes() })
            }
        }
    }

    /// Prepares for a rank that writes no more. It destroys the RDMA stream if that may still read a caller's buffer, since
    /// nothing else stops the adapter. What TCP has taken is still delivered, because the peer counts on it.
    pub fn stop_writing(&mut self) {
        self.tcp().flush_in_background();
        self.rdma.take_if(|rdma| rdma.is_reading_callers_buffer());
    }

    /// Reads what has arrived, and returns how many bytes that is.
    #[inline]
    pub fn read(&mut self, target: ViewMut) -> io::Result<usize> {
        match &mut self.rdma {
            Some(rdma) => rdma.read(target, &self.tcp),
            None => lock(&self.tcp).read(target),
        }
    }

    /// Returns the bytes sent that the peer's host has not confirmed.
    pub fn unacknowledged(&self) -> usize {
        match &self.rdma {
            Some(rdma) => rdma.unacknowledged(),
            None => self.tcp().unconfirmed_bytes(),
        }
    }

    /// Sends an exit notice if it fits. The caller must be between two frames.
    pub fn send_exit_notice(&self, notice: &Error) {
        // The notice goes over TCP. If RDMA writes were lost after it, the peer would read it in the middle of a frame.
        if !self.is_rdma() || self.unacknowledged() == 0 {
            let _ = self.tcp().write([View::of(&Frame::abort(notice).encode()), View::EMPTY]);
        }
    }

    /// Adds what to sleep on until the stream can be read or written.
    pub fn add_to_poll_set(&self, set: &mut PollSet, reading: bool, writing: bool) {
        match &self.rdma {
            Some(rdma) => rdma.add_to_poll_set(set, &self.tcp),
            None => self.tcp().add_to_poll_set(set, reading, writing),
        }
    }
}

impl Drop for ByteStream {
    fn drop(&mut self) {
        self.tcp().close();
    }
}
