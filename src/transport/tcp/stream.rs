//! A stream of bytes in each direction that goes on, with no byte lost or doubled, when its TCP connection is replaced.
//!
//! It needs no acknowledgements of its own, because the kernels' are enough:
//!
//! - The sender keeps a copy of the bytes that the peer's kernel has not acknowledged. That is at most the socket's send
//!   buffer. On a short path it is next to nothing, since most acknowledgements arrive before the write returns. After a
//!   large write the rest follow within microseconds, so that copy is *deferred* until the caller comes back.
//! - What the receiver's kernel has acknowledged stays readable after a reset. The receiver *salvages* it: it moves the
//!   bytes to its own memory before it closes the socket.
//! - In the handshake of the next connection each end says how many bytes it has, and the other resends the rest.
//!
//! A proxy acknowledges bytes that it may never pass on. So behind one, the sender also keeps [`PROXY_BYTES`] of the
//! acknowledged bytes.
//!
//! Either end may dial, and a dial may be delayed or given up at any moment. So each attempt has a number, and an end takes
//! a connection only if it has seen and used no higher number.

use super::connection::Connection;
use super::resend_buffer::ResendBuffer;
use crate::error::{Error, OrSystem, error};
use crate::sys::socket::{PollSet, Socket};
use crate::sys::{ConnectionHealth, View, ViewMut};
use crate::wire::handshake::Resumption;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

/// Each socket's receive buffer holds at least this much. That is more than a peer may send eagerly, so the peer's
/// destroy need not wait until this rank receives.
const RECEIVE_BUFFER_BYTES: i32 = 256 << 10;
/// The kernel is asked what has been acknowledged once for so many bytes, so that a small write costs no further system
/// call.
const BYTES_PER_CHECK: u64 = 16 << 10;
/// A shorter copy costs less than asking the kernel a second time.
const MIN_DEFERRED_BYTES: u64 = 32 << 10;
/// This is more than the two sockets of a proxy hold with Linux's default limits.
const PROXY_BYTES: u64 = 16 << 20;
/// Each reset lets the peer send another socket's worth to a rank that does not read, so there has to be a limit.
const MAX_SALVAGED_BYTES: usize = 256 << 20;

/// The rank and the service thread each lock the stream for one step at a time.
pub type SharedStream = Arc<Mutex<ResumableStream>>;

/// What a stream asks of the service thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    FirstConnection,
    /// Its connection has broken.
    Reconnection,
    /// Its connection has not broken, but delivers nothing.
    Replacement,
    /// It has begun to send, so it should be checked now and then until all is delivered.
    DeliveryChecks,
    /// It holds bytes that the kernel has yet to take, and the rank may not write again.
    Flushing,
}

enum Phase {
    Connected(Connection),
    Disconnected,
    /// There will be no further connection. The salvaged bytes can still be read.
    Failed(Error),
    Closed,
}

pub struct ResumableStream {
    /// The errors of a stream may be passed on to the peer, so they name both ranks.
    rank: usize,
    peer: usize,
    phase: Phase,
    /// The highest number of a connection that this end has dialed or accepted.
    connection_number: u64,
    /// Its end is the number of bytes that writes have taken.
    resend_buffer: ResendBuffer,
    /// How many further bytes have been sent, but neither copied to the resend buffer nor reported to the caller.
    deferred_bytes: usize,
    /// The position in the stream up to which the bytes have gone to a connection. It lags only after a reconnect.
    transmitted: u64,
    /// The peer's host has the bytes up to this position.
    confirmed: u64,
    /// The position at which `confirmed` was last brought up to date.
    checked_at: u64,
    /// How many of the confirmed bytes are kept all the same.
    margin_bytes: u64,
    /// The bytes that have come out of all connections, the salvaged ones included.
    received: u64,
    salvaged: VecDeque<u8>,
    receive_buffer_bytes: i32,
    /// Whether the service thread checks the stream now and then.
    is_being_checked: bool,
    /// How far the stream had been written at the last such check.
    end_at_last_check: u64,
    call_service: Box<dyn Fn(Need) + Send>,
}

/// The methods that the rank calls. Reads and writes fail only once the stream has, and [`Self::failure`] then says why.
impl ResumableStream {
    /// Takes what fits of the two parts, and returns how much. Nothing fits while the connection is being replaced.
    #[inline]
    pub fn write(&mut self, parts: [View; 2]) -> io::Result<usize> {
        let bytes = self.transmit(parts)?;
        self.keep_for_resend(parts, bytes);
        Ok(bytes)
    }

    /// As [`Self::write`], for a caller that passes the same parts again until they have been taken. It may send bytes and
    /// report them only in the next call, by which time few of them need a copy. [`Self::has_deferred_bytes`] is true
    /// in between.
    #[inline]
    pub fn write_or_defer(&mut self, parts: [View; 2]) -> io::Result<usize> {
        if self.has_deferred_bytes() {
            return Ok(self.finish_deferred_write(parts));
        }
        let bytes = self.transmit(parts)?;
        // While earlier bytes are unconfirmed too, the path is too long for a short wait to help. Behind a proxy even
        // confirmed bytes need a copy.
        let may_save_copy = self.confirmed >= self.resend_buffer.end() && self.margin_bytes == 0;
        if may_save_copy && bytes > 0 && self.transmitted >= self.confirmed + MIN_DEFERRED_BYTES {
            self.deferred_bytes = bytes;
            return Ok(0);
        }
        self.keep_for_resend(parts, bytes);
        Ok(bytes)
    }

    #[inline]
    pub fn has_deferred_bytes(&self) -> bool {
        self.deferred_bytes > 0
    }

    /// Copies the deferred bytes that are still unconfirmed, and returns the number of all of them. It succeeds even if the
    /// stream has ended meanwhile, since a peer that has had the bytes is free to exit.
    fn finish_deferred_write(&mut self, parts: [View; 2]) -> usize {
        let bytes = std::mem::take(&mut self.deferred_bytes);
        if self.is_open() {
            self.update_confirmed();
            self.keep_for_resend(parts, bytes);
            // A new connection may have been waiting for these bytes.
            self.flush();
        }
        bytes
    }

    /// Passes what fits of the two parts to the connection, and returns how much.
    #[inline]
    fn transmit(&mut self, parts: [View; 2]) -> io::Result<usize> {
        debug_assert!(!self.has_deferred_bytes());
        if self.has_unsent_bytes() {
            self.flush();
        }
        let is_resending = self.is_resending();
        let Phase::Connected(connection) = &mut self.phase else { return self.nothing_or_failure() };
        if is_resending || parts.iter().all(|part| part.is_empty()) {
            return Ok(0);
        }
        match connection.write(parts) {
            Ok(None) => Ok(0),
            Ok(Some(bytes)) => {
                self.transmitted += bytes as u64;
                if self.transmitted >= self.checked_at + BYTES_PER_CHECK {
                    self.update_confirmed();
                }
                Ok(bytes)
            }
            Err(cause) => {
                self.handle_break(cause);
                self.nothing_or_failure()
            }
        }
    }

    /// Copies the first `bytes` of the parts, which have been transmitted, as far as they are not delivered already.
    #[inline]
    fn keep_for_resend(&mut self, [head, tail]: [View; 2], bytes: usize) {
        if bytes == 0 {
            return;
        }
        let keep_from = self.confirmed.saturating_sub(self.margin_bytes);
        for part in [head.clip(0, bytes), tail.clip(0, bytes.saturating_sub(head.len()))] {
            if let Err(shortage) = self.resend_buffer.append(part, keep_from) {
                self.fail(shortage);
                return;
            }
        }
        if !self.is_being_checked {
            self.is_being_checked = true;
            (self.call_service)(Need::DeliveryChecks);
        }
    }

    /// Has the service thread send what writes have taken and the kernel has not.
    pub fn flush_in_background(&self) {
        if self.has_unsent_bytes() {
            (self.call_service)(Need::Flushing);
        }
    }

    /// Whether some bytes that a write has taken are not with the kernel. A further write, even an empty one, sends them.
    #[inline]
    pub fn has_unsent_bytes(&self) -> bool {
        match &self.phase {
            Phase::Connected(connection) => self.is_resending() || connection.has_unsent_bytes(),
            _ => false,
        }
    }

    #[inline]
    fn is_resending(&self) -> bool {
        self.transmitted < self.resend_buffer.end()
    }

    /// Reads what has arrived into `target`, and returns how many bytes that is.
    #[inline]
    pub fn read(&mut self, target: ViewMut) -> io::Result<usize> {
        if self.salvaged.is_empty()
            && let Phase::Connected(connection) = &mut self.phase
        {
            match connection.read(target) {
                Ok(None) => return Ok(0),
                Ok(Some(0)) => self.handle_break(ErrorKind::UnexpectedEof.into()),
                Ok(Some(bytes)) => {
                    self.received += bytes as u64;
                    return Ok(bytes);
                }
                Err(cause) => self.handle_break(cause),
            }
        }
        self.read_salvaged(target)
    }

    #[cold]
    fn read_salvaged(&mut self, target: ViewMut) -> io::Result<usize> {
        if self.salvaged.is_empty() {
            return self.nothing_or_failure();
        }
        let bytes = target.with_mut_slice(|target| io::Read::read(&mut self.salvaged, target))?;
        if self.salvaged.is_empty() {
            self.salvaged = VecDeque::new();
        }
        Ok(bytes)
    }

    fn nothing_or_failure(&self) -> io::Result<usize> {
        if self.is_open() { Ok(0) } else { Err(ErrorKind::NotConnected.into()) }
    }

    /// Whether a read would return bytes, or fail.
    pub fn has_input_or_failure(&mut self) -> bool {
        if self.salvaged.is_empty() && self.socket().is_some_and(Socket::is_readable) {
            let mut first_byte = [0];
            if let Ok(1) = self.read(ViewMut::of(&mut first_byte)) {
                self.salvaged.push_front(first_byte[0]);
            }
        }
        !self.salvaged.is_empty() || !self.is_open()
    }

    /// Returns an upper bound on the bytes written that the peer's host has not confirmed.
    pub fn unconfirmed_bytes(&mut self) -> usize {
        self.update_confirmed();
        self.written_bytes().saturating_sub(self.confirmed) as usize
    }

    /// The length of the stream so far.
    fn written_bytes(&self) -> u64 {
        self.resend_buffer.end() + self.deferred_bytes as u64
    }

    fn update_confirmed(&mut self) {
        if let Phase::Connected(connection) = &self.phase {
            let confirmed = self.transmitted.saturating_sub(connection.unconfirmed_bytes() as u64);
            self.confirmed = self.confirmed.max(confirmed);
            self.checked_at = self.transmitted;
        }
    }

    /// The socket of the present connection.
    pub fn socket(&self) -> Option<&Socket> {
        match &self.phase {
            Phase::Connected(connection) => Some(&connection.socket),
            _ => None,
        }
    }

    /// Grows the receive buffer of this connection and of later ones, and returns how many bytes it holds.
    pub fn grow_receive_buffer(&mut self, bytes: i32) -> usize {
        self.receive_buffer_bytes = self.receive_buffer_bytes.max(bytes);
        self.socket().map_or(0, |socket| socket.grow_receive_buffer(bytes))
    }

    /// Adds the present connection. The service thread wakes the rank when there is a new one.
    pub fn add_to_poll_set(&self, set: &mut PollSet, reading: bool, writing: bool) {
        if let Some(socket) = self.socket() {
            set.add_for(socket, reading, writing);
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        match &self.phase {
            Phase::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Connected(_) | Phase::Disconnected)
    }

    /// Closes the connection, and takes no other.
    pub fn close(&mut self) {
        self.phase = Phase::Closed;
        self.resend_buffer.free();
        self.salvaged = VecDeque::new();
    }

    #[cold]
    fn handle_break(&mut self, cause: io::Error) {
        if cause.kind() == ErrorKind::InvalidData {
            self.fail_with_invalid_record(cause);
            return;
        }
        self.disconnect();
        (self.call_service)(Need::Reconnection);
    }

    fn fail_with_invalid_record(&mut self, cause: io::Error) {
        let (rank, peer) = (self.rank, self.peer);
        self.fail(error!(
            Remote,
            "invalid data came from rank {peer} to rank {rank}: {cause}; check the network between the two hosts"
        ));
    }
}

/// The methods that the service thread calls.
impl ResumableStream {
    /// `call_service` runs while the stream is locked.
    pub fn new(rank: usize, peer: usize, call_service: Box<dyn Fn(Need) + Send>) -> Self {
        Self {
            rank,
            peer,
            phase: Phase::Disconnected,
            connection_number: 0,
            resend_buffer: ResendBuffer::default(),
            deferred_bytes: 0,
            transmitted: 0,
            confirmed: 0,
            checked_at: 0,
            margin_bytes: 0,
            received: 0,
            salvaged: VecDeque::new(),
            receive_buffer_bytes: RECEIVE_BUFFER_BYTES,
            is_being_checked: false,
            end_at_last_check: 0,
            call_service,
        }
    }

    /// Gives up the present connection for one that this end has dialed, and returns what to tell the peer. If the two
    /// ends dial at once, the lower rank's number is the higher, so both keep that connection.
    pub fn propose_connection(&mut self, is_lower_rank: bool) -> Resumption {
        self.disconnect();
        self.connection_number = (self.connection_number / 2 + 1) * 2 + u64::from(is_lower_rank);
        Resumption { number: self.connection_number, received: self.received }
    }

    /// Whether a connection that the peer has dialed is newer than all that this end knows of.
    pub fn would_accept(&self, proposal: Resumption) -> bool {
        self.is_open() && proposal.number > self.connection_number
    }

    /// Gives up the present connection for one that the peer has dialed, and returns how many bytes this end has.
    pub fn accept_connection(&mut self, proposal: Resumption) -> u64 {
        self.disconnect();
        self.connection_number = proposal.number;
        self.received
    }

    /// Goes on over the connection that was last proposed or accepted. The peer has `peers_received` bytes.
    pub fn resume(&mut self, mut connection: Connection, peers_received: u64, is_proxied: bool) {
        if !matches!(self.phase, Phase::Disconnected) {
            return;
        }
        if !(self.resend_buffer.start()..=self.written_bytes()).contains(&peers_received) {
            let (rank, peer) = (self.rank, self.peer);
            self.fail(error!(
                Remote,
                "the connection from rank {rank} to rank {peer} has broken, and has lost bytes that were acknowledged; \
                 check the proxies between the two hosts"
            ));
            return;
        }
        if let Err(shortage) = connection.prepare_for_link() {
            self.fail(shortage);
            return;
        }
        connection.socket.grow_receive_buffer(self.receive_buffer_bytes);
        self.phase = Phase::Connected(connection);
        self.transmitted = peers_received;
        self.confirmed = peers_received;
        self.checked_at = peers_received;
        self.margin_bytes = if is_proxied { PROXY_BYTES } else { 0 };
        self.resend_buffer.discard_before(peers_received);
        self.flush();
    }

    /// Sends what fits of the bytes that the present connection has yet to carry.
    pub fn flush(&mut self) {
        if let Err(cause) = self.try_flush() {
            self.handle_break(cause);
        }
    }

    fn try_flush(&mut self) -> io::Result<()> {
        let Phase::Connected(connection) = &mut self.phase else { return Ok(()) };
        while self.transmitted < self.resend_buffer.end()
            && let Some(bytes) = connection.write(self.resend_buffer.bytes_from(self.transmitted))?
        {
            self.transmitted += bytes as u64;
        }
        connection.flush()
    }

    /// Asks for a new connection if the bytes in flight do not arrive, since the rank may not be looking. Returns whether
    /// the stream needs a further check.
    pub fn check_delivery(&mut self) -> bool {
        let end = self.written_bytes();
        let is_delivered = self.unconfirmed_bytes() == 0;
        if !self.is_open() || (is_delivered && self.end_at_last_check == end) {
            self.is_being_checked = false;
            return false;
        }
        self.end_at_last_check = end;
        match self.socket().filter(|_| !is_delivered).map(Socket::health) {
            None | Some(ConnectionHealth::Working) => {}
            Some(ConnectionHealth::BackingOff) => (self.call_service)(Need::Replacement),
            Some(ConnectionHealth::Broken) => self.handle_break(ErrorKind::ConnectionReset.into()),
        }
        true
    }

    /// Ends the stream, unless it has ended.
    #[cold]
    pub fn fail(&mut self, failure: Error) {
        if self.is_open() {
            self.phase = Phase::Failed(failure);
            self.resend_buffer.free();
        }
    }

    /// Closes the present connection, if there is one, and salvages its input.
    fn disconnect(&mut self) {
        self.update_confirmed();
        let mut connection = match std::mem::replace(&mut self.phase, Phase::Disconnected) {
            Phase::Connected(connection) => connection,
            unconnected => {
                self.phase = unconnected;
                return;
            }
        };
        connection.stop();
        let mut piece = [0; 16 << 10];
        loop {
            match connection.read(ViewMut::of(&mut piece)) {
                Ok(Some(bytes @ 1..)) => {
                    if let Err(shortage) = self.salvage(&piece[..bytes]) {
                        return self.fail(shortage);
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::InvalidData => return self.fail_with_invalid_record(cause),
                _ => return,
            }
        }
    }

    fn salvage(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (rank, peer) = (self.rank, self.peer);
        if self.salvaged.len() + bytes.len() > MAX_SALVAGED_BYTES {
            return Err(error!(
                Remote,
                "the connection from rank {peer} to rank {rank} keeps breaking; check the network"
            ));
        }
        let reserved = self.salvaged.try_reserve(bytes.len()).map_err(|_| rustix::io::Errno::NOMEM);
        reserved.or_system(format_args!("keep the data of a broken connection to rank {peer}"))?;
        self.salvaged.extend(bytes);
        self.received += bytes.len() as u64;
        Ok(())
    }
}
