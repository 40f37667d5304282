//! Sends and receives a network link's packets as frames.

use super::headers::LinkHeaders;
use super::link_stream::LinkStream;
use super::peer_watch::RemotePeerWatch;
use crate::error::{Error, Result};
use crate::sys::socket::PollSet;
use crate::sys::{PathStatistics, Scratch, View, ViewMut, heap};
use crate::transport::byte_stream::Written;
use crate::transport::connection::ConnectionManager;
use crate::transport::exit_reason::ExitReason;
use crate::transport::link::{Envelope, Link, LinkStatus, Traffic};
use crate::wire::framer::{IncomingFrame, OutgoingFrame};
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use crate::wire::{self, FrameError, HEADER_BYTES, Header, MAX_PAYLOAD, Opcode};
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// A frame up to this size takes one system call to read.
const READ_BUFFER_BYTES: usize = 20 << 10;
/// Frames that fit in this size together leave in one system call.
const BATCH_BYTES: usize = 64 << 10;
/// Up to this size, copying a frame's header and payload together costs less than having the kernel gather them.
const COPIED_FRAME_BYTES: usize = 2 << 10;
/// A closing link discards at most this many reads at a time, so that a peer that keeps sending cannot hold it.
const MAX_DISCARDING_READS: usize = 64;

pub struct NetworkLink {
    stream: LinkStream,
    headers: LinkHeaders,
    /// The frame that has been begun and is not completely sent.
    outgoing: Option<OutgoingFrame>,
    /// The frame whose header has been read, and whose payload has not been completely delivered.
    incoming: Option<IncomingFrame>,
    /// Receives headers, together with whatever has arrived behind them.
    read_buffer: Box<[u8]>,
    /// The part of the read buffer that has yet to be consumed.
    unread: Range<usize>,
    /// Small frames are copied together here for one write. It holds nothing between writes.
    batch_buffer: Scratch,
    frames_sent: u64,
    frames_received: u64,
}

impl NetworkLink {
    /// The connection is requested only when the link is first used.
    pub fn open(
        manager: Arc<ConnectionManager>,
        peer: usize,
        traffic: Traffic,
        peer_watch: Box<dyn RemotePeerWatch>,
    ) -> Result<Self> {
        let read_buffer = heap::zeroed(READ_BUFFER_BYTES)?.into();
        let headers = LinkHeaders {
            communicator_id: manager.communicator_id,
            rank: manager.rank as u32,
            peer: peer as u32,
            ranks: manager.ranks as u32,
        };
        Ok(Self {
            stream: LinkStream::new(manager, peer, traffic, peer_watch),
            headers,
            outgoing: None,
            incoming: None,
            read_buffer,
            unread: 0..0,
            batch_buffer: Scratch::default(),
            frames_sent: 0,
            frames_received: 0,
        })
    }

    /// Copies `count` frames into `buffer`, writes them with one call, and returns how many were sent whole. A frame
    /// that is sent in part goes on as if [`Link::send`] had begun it.
    fn send_batch<'a>(
        &mut self,
        buffer: ViewMut,
        count: usize,
        packet: &dyn Fn(usize) -> (Envelope, View<'a>),
    ) -> Result<usize> {
        let mut filled = 0;
        for index in 0..count {
            let (envelope, payload) = packet(index);
            let header = self.headers.make(self.frames_sent + index as u64, &envelope, payload).encode();
            for part in [View::of(&header), payload] {
                buffer.slice(filled, part.len()).copy_from(part);
                filled += part.len();
            }
        }
        let may_defer = false;
        let Written { bytes: mut written, is_unfinished, .. } =
            match self.stream.write([*buffer.slice(0, filled), View::EMPTY], may_defer) {
                Ok(written) => written,
                Err(cause) => {
                    self.record_failed_write(cause)?;
                    Written::default()
                }
            };
        for index in 0..count {
            let (envelope, payload) = packet(index);
            let frame_bytes = HEADER_BYTES + payload.len();
            // An unfinished write keeps the last frame open, so that the caller comes back.
            if written < frame_bytes || (is_unfinished && index + 1 == count) {
                let mut frame = OutgoingFrame::begin(&self.headers.make(self.frames_sent, &envelope, payload));
                frame.advance(written);
                self.outgoing = Some(frame);
                return Ok(index);
            }
            written -= frame_bytes;
            self.frames_sent += 1;
        }
        Ok(count)
    }

    #[cold]
    fn record_failed_write(&mut self, cause: io::Error) -> Result<()> {
        // The peer may have sent an exit notice, which explains more than the failed write does.
        self.peek_envelope()?;
        self.stream.record_break(cause);
        Ok(())
    }

    fn unread_bytes(&self) -> &[u8] {
        &self.read_buffer[self.unread.clone()]
    }

    /// Reads once if the read buffer holds fewer than `bytes`, and returns whether it then holds that many.
    fn fill_read_buffer(&mut self, bytes: usize) -> bool {
        if self.unread.len() < bytes {
            self.read_buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            let room = ViewMut::of(&mut self.read_buffer[self.unread.end..]);
            self.unread.end += self.stream.read(room);
        }
        self.unread.len() >= bytes
    }

    /// Reads and checks the header of the next packet, if it has arrived.
    fn begin_incoming_frame(&mut self) -> Result<Option<IncomingFrame>> {
        if !self.stream.try_connect() || !self.fill_read_buffer(HEADER_BYTES) {
            return Ok(None);
        }
        let frame = IncomingFrame::begin(self.unread_bytes(), MAX_PAYLOAD)
            .map_err(|fault| self.headers.invalid_frame(fault))?;
        if is_exit_notice(frame.header()) {
            self.receive_exit_notice(HEADER_BYTES + frame.missing_bytes())?;
            return Ok(None);
        }
        self.headers.check(self.frames_received, frame.header())?;
        self.unread.start += HEADER_BYTES;
        Ok(Some(frame))
    }

    /// Ends the stream with the peer's reason, once the whole notice has arrived.
    #[cold]
    fn receive_exit_notice(&mut self, frame_bytes: usize) -> Result<()> {
        if !self.fill_read_buffer(frame_bytes) {
            return Ok(());
        }
        let (header, payload) =
            wire::decode(&self.unread_bytes()[..frame_bytes]).map_err(|fault| self.headers.invalid_frame(fault))?;
        let notice = Frame { header, payload: payload.to_vec() };
        self.stream.end_with(notice.reason().expect("an exit notice is an abort frame"));
        self.unread = 0..0;
        Ok(())
    }
}

/// Whether this is the header of a [`Frame::abort`], which belongs to no communicator and has no frame number.
fn is_exit_notice(header: &Header) -> bool {
    header.opcode == Opcode::Abort && header.id == [0; 16] && header.payload_bytes <= PAYLOAD_LIMIT as u64
}

/// Returns how many of the first packets to copy together for one write, or `None` if copying does not pay.
fn batch_size<'a>(count: usize, packet: &dyn Fn(usize) -> (Envelope, View<'a>)) -> Option<usize> {
    let mut bytes = 0;
    for index in 0..count {
        let (_, payload) = packet(index);
        bytes += HEADER_BYTES + payload.len();
        if bytes > BATCH_BYTES {
            return (index > 1).then_some(index);
        }
    }
    (count > 1 || bytes <= COPIED_FRAME_BYTES).then_some(count)
}

impl Link for NetworkLink {
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool> {
        if !self.stream.try_connect_for_writing() {
            return Ok(false);
        }
        let begin = || OutgoingFrame::begin(&self.headers.make(self.frames_sent, envelope, payload));
        let frame = self.outgoing.get_or_insert_with(begin);
        let may_defer = true;
        let written = match self.stream.write(frame.unwritten(payload), may_defer) {
            Ok(written) => written,
            Err(cause) => {
                self.record_failed_write(cause)?;
                return Ok(false);
            }
        };
        frame.advance(written.bytes);
        if !frame.is_written() || written.is_unfinished {
            return Ok(false);
        }
        self.outgoing = None;
        self.frames_sent += 1;
        Ok(true)
    }

    fn send_many<'a>(&mut self, count: usize, packet: &dyn Fn(usize) -> (Envelope, View<'a>)) -> Result<usize> {
        match batch_size(count, packet) {
            Some(batched) if self.outgoing.is_none() && self.stream.try_connect_for_writing() => {
                self.batch_buffer.reserve(BATCH_BYTES)?;
                let buffer = std::mem::take(&mut self.batch_buffer);
                let sent = self.send_batch(buffer.view(), batched, packet);
                self.batch_buffer = buffer;
                sent
            }
            _ => {
                let (envelope, payload) = packet(0);
                self.send(&envelope, payload).map(usize::from)
            }
        }
    }

    fn peek_envelope(&mut self) -> Result<Option<Envelope>> {
        if self.incoming.is_none() {
            self.incoming = self.begin_incoming_frame()?;
        }
        match &self.incoming {
            Some(frame) => self.headers.envelope_of(frame.header()).map(Some),
            None => Ok(None),
        }
    }

    fn receive(&mut self, payload: ViewMut) -> Result<bool> {
        let frame = self.incoming.as_mut().expect("a packet is peeked at before it is received");
        if frame.header().payload_bytes != payload.len() as u64 {
            return Err(self.headers.invalid_frame(FrameError::ElementLengthMismatch));
        }
        let missing = payload.slice(frame.received_bytes(), frame.missing_bytes());
        // What came with the header is copied from the read buffer. The rest is read straight into the caller's buffer.
        let buffered = View::of(&self.read_buffer[self.unread.clone()]).clip(0, missing.len());
        missing.slice(0, buffered.len()).copy_from(buffered);
        self.unread.start += buffered.len();
        let mut arrived = buffered.len();
        if arrived < missing.len() {
            arrived += self.stream.read(missing.clip(arrived, usize::MAX));
        }
        let is_complete =
            frame.advance(*missing.slice(0, arrived)).map_err(|fault| self.headers.invalid_frame(fault))?;
        if is_complete {
            self.incoming = None;
            self.frames_received += 1;
        }
        Ok(is_complete)
    }

    fn progress_count(&self) -> u64 {
        self.stream.progress_count() + self.frames_sent + self.frames_received
    }

    fn peer_error(&self) -> Option<Error> {
        self.stream.peer_error(self.outgoing.is_some())
    }

    fn link_status(&self, is_reading: bool) -> LinkStatus {
        LinkStatus {
            byte_counts: self.stream.publish_byte_counts(is_reading),
            is_connecting: self.stream.is_connecting(),
            backlog: if self.outgoing.is_some() { self.stream.unacknowledged() } else { None },
        }
    }

    fn add_to_poll_set(&self, set: &mut PollSet, wants_input: bool) {
        self.stream.add_to_poll_set(set, wants_input, self.outgoing.is_some());
    }

    fn path_statistics(&self) -> Option<PathStatistics> {
        self.stream.path_statistics()
    }

    fn grow_receive_buffer(&self, bytes: usize) -> usize {
        self.stream.grow_receive_buffer(bytes.try_into().unwrap_or(i32::MAX))
    }

    fn release_send_buffer(&mut self) {
        self.stream.stop_writing();
    }

    fn send_exit_notice(&mut self, exit_reason: &ExitReason) {
        // The notice must not land in the middle of a frame.
        if self.outgoing.is_none() {
            self.stream.send_exit_notice(exit_reason);
        }
    }

    fn drain_for_close(&mut self) -> bool {
        // Closing a socket that holds unread bytes resets it, and discards what has yet to leave.
        self.unread = 0..0;
        for _ in 0..MAX_DISCARDING_READS {
            if self.stream.read(ViewMut::of(&mut self.read_buffer)) == 0 {
                break;
            }
        }
        self.stream.is_delivered()
    }
}
