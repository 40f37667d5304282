//! The byte stream under a network link, from the first request for it to its end. It counts the bytes that pass, and
//! finds out why the stream has broken.

use super::peer_watch::{BreakCause, RemotePeerWatch};
use crate::error::{Error, error};
use crate::sys::socket::PollSet;
use crate::sys::{PathStatistics, View, ViewMut};
use crate::transport::byte_counts::{ByteCounters, ByteCounts};
use crate::transport::byte_stream::{ByteStream, Written};
use crate::transport::connection::ConnectionManager;
use crate::transport::exit_reason::{ExitReason, undelivered_data_error};
use crate::transport::link::Traffic;
use std::io;
use std::sync::Arc;

/// Why nothing more can be written.
enum Fault {
    /// The peer has sent an exit notice, or a connection could not be made.
    Explained(Error),
    /// An RDMA connection has broken. The peer's service thread, or its absence, gives the reason. This error applies
    /// only if the network is to blame.
    Unexplained(Error),
}

pub struct LinkStream {
    manager: Arc<ConnectionManager>,
    peer: usize,
    traffic: Traffic,
    /// It is `None` until the service thread has made the connection.
    byte_stream: Option<ByteStream>,
    fault: Option<Fault>,
    /// True if nothing more can be read. After a failed write, earlier data can still be read.
    input_has_ended: bool,
    last_read_was_empty: bool,
    /// True if the last write has sent bytes that only the next one reports.
    has_deferred_write: bool,
    /// Counts the connection's arrival, and each read and write that has moved bytes. A deferred write counts too, so that
    /// the rank does not sleep before the next one.
    progress_count: u64,
    byte_counters: Arc<ByteCounters>,
    peer_watch: Box<dyn RemotePeerWatch>,
}

impl LinkStream {
    pub fn new(
        manager: Arc<ConnectionManager>,
        peer: usize,
        traffic: Traffic,
        peer_watch: Box<dyn RemotePeerWatch>,
    ) -> Self {
        Self {
            byte_counters: manager.byte_counters(peer, traffic),
            manager,
            peer,
            traffic,
            byte_stream: None,
            fault: None,
            input_has_ended: false,
            has_deferred_write: false,
            last_read_was_empty: false,
            progress_count: 0,
            peer_watch,
        }
    }

    /// Asks the connection manager for the connection if it is not there yet, and returns whether it has come.
    #[inline]
    pub fn try_connect(&mut self) -> bool {
        if self.byte_stream.is_none() && !self.input_has_ended {
            self.take_connection();
        }
        self.byte_stream.is_some()
    }

    fn take_connection(&mut self) {
        match self.manager.take_connection(self.peer, self.traffic) {
            Some(Ok(byte_stream)) => {
                self.byte_stream = Some(byte_stream);
                self.progress_count += 1;
            }
            Some(Err(failure)) => self.end_with(failure),
            None => {}
        }
    }

    /// Whether the link waits for its first connection, or for one in place of a broken one.
    pub fn is_connecting(&self) -> bool {
        let Some(byte_stream) = &self.byte_stream else { return true };
        let tcp = byte_stream.tcp();
        tcp.is_open() && tcp.socket().is_none()
    }

    /// The byte stream, if it is there and its data goes over TCP.
    fn over_tcp(&self) -> Option<&ByteStream> {
        self.byte_stream.as_ref().filter(|byte_stream| !byte_stream.is_rdma())
    }

    pub fn path_statistics(&self) -> Option<PathStatistics> {
        self.over_tcp()?.tcp().socket()?.path_statistics()
    }

    pub fn grow_receive_buffer(&self, bytes: i32) -> usize {
        self.over_tcp().map_or(0, |byte_stream| byte_stream.tcp().grow_receive_buffer(bytes))
    }

    /// As [`Self::try_connect`], but also false after a fault, unless a write that came before it has yet to be reported.
    #[inline]
    pub fn try_connect_for_writing(&mut self) -> bool {
        self.has_deferred_write || (self.try_connect() && self.fault.is_none())
    }

    #[inline]
    pub fn progress_count(&self) -> u64 {
        self.progress_count
    }

    /// Reads what has arrived into `target`, and returns how many bytes that is. A failure is recorded, and gives 0.
    #[inline]
    pub fn read(&mut self, target: ViewMut) -> usize {
        let Some(byte_stream) = &mut self.byte_stream else { return 0 };
        if self.input_has_ended {
            return 0;
        }
        let outcome = byte_stream.read(target);
        self.last_read_was_empty = matches!(outcome, Ok(0));
        match outcome {
            Ok(0) => 0,
            Ok(bytes) => {
                self.progress_count += 1;
                self.byte_counters.count_received(bytes);
                bytes
            }
            Err(cause) => {
                self.record_break(cause);
                self.input_has_ended = true;
                0
            }
        }
    }

    /// Writes as [`ByteStream::write`] does. The caller records a failure.
    #[inline]
    pub fn write(&mut self, parts: [View; 2], may_defer: bool) -> io::Result<Written> {
        let byte_stream = self.byte_stream.as_mut().expect("the link is connected");
        let written = byte_stream.write(parts, may_defer)?;
        self.has_deferred_write = written.is_deferred;
        self.byte_counters.count_sent(written.bytes);
        self.progress_count += u64::from(written.bytes > 0 || written.is_deferred);
        Ok(written)
    }

    pub fn stop_writing(&mut self) {
        if let Some(byte_stream) = &mut self.byte_stream {
            byte_stream.stop_writing();
        }
    }

    /// Ends both directions for a known reason.
    #[cold]
    pub fn end_with(&mut self, reason: Error) {
        self.fault = Some(Fault::Explained(reason));
        self.input_has_ended = true;
        if let Some(byte_stream) = &self.byte_stream {
            byte_stream.tcp().close();
        }
    }

    /// Records that the byte stream has failed for good, unless there is a fault already.
    #[cold]
    pub fn record_break(&mut self, cause: io::Error) {
        if self.fault.is_some() {
            return;
        }
        if let Some(failure) = self.tcp_failure() {
            self.fault = Some(Fault::Explained(failure));
            return;
        }
        let (rank, peer) = (self.manager.rank, self.peer);
        let failure =
            error!(Remote, "the connection from rank {rank} to rank {peer} has broken ({cause}); check the network");
        self.fault = Some(Fault::Unexplained(failure));
        self.peer_watch.ask_about_break();
    }

    fn tcp_failure(&self) -> Option<Error> {
        self.byte_stream.as_ref()?.tcp().failure().cloned()
    }

    /// Returns the error for a call that needs the peer, once the reason is known.
    pub fn peer_error(&self, is_sending: bool) -> Option<Error> {
        if let Some(exit) = self.peer_watch.announced_exit() {
            // A peer that has failed keeps its links open, and what it had sent is still delivered.
            let has_received_all = self.byte_counters.received() >= exit.bytes_sent;
            if !has_received_all && self.input_has_ended && exit.has_finished {
                return Some(undelivered_data_error(self.peer));
            }
            if has_received_all || self.fault.is_some() || is_sending {
                return Some(exit.error);
            }
        }
        match self.fault.as_ref()? {
            Fault::Explained(reason) => Some(reason.clone()),
            Fault::Unexplained(network_error) => match self.peer_watch.break_cause() {
                BreakCause::Unknown => None,
                BreakCause::PeerExited(exit_error) => Some(exit_error),
                BreakCause::Network => Some(network_error.clone()),
            },
        }
    }

    /// Records whether this end waits for input, and returns its byte counts.
    pub fn publish_byte_counts(&self, is_reading: bool) -> ByteCounts {
        let progress_count = self.peer_watch.own_progress_count();
        self.byte_counters.set_reading(progress_count, is_reading);
        self.byte_counters.byte_counts(progress_count)
    }

    /// Returns the bytes sent that the peer's host has not confirmed, if there is a connection.
    pub fn unacknowledged(&self) -> Option<usize> {
        self.byte_stream.as_ref().map(ByteStream::unacknowledged)
    }

    /// Adds what to sleep on, for the directions that are wanted and can still make progress.
    pub fn add_to_poll_set(&self, set: &mut PollSet, wants_input: bool, is_sending: bool) {
        let reading = wants_input && self.last_read_was_empty && !self.input_has_ended;
        let writing = is_sending && self.fault.is_none();
        if let Some(byte_stream) = &self.byte_stream
            && (reading || writing)
        {
            byte_stream.add_to_poll_set(set, reading, writing);
        }
    }

    /// Sends an exit notice if it fits. The caller must be between two frames.
    pub fn send_exit_notice(&self, exit_reason: &ExitReason) {
        if let Some(byte_stream) = &self.byte_stream {
            byte_stream.send_exit_notice(&exit_reason.clone().into_error(self.manager.rank));
        }
    }

    /// Whether the peer's host has everything that was sent, or the peer will never read it.
    pub fn is_delivered(&self) -> bool {
        self.input_has_ended || self.unacknowledged().unwrap_or(0) == 0 || self.peer_watch.announced_exit().is_some()
    }
}
