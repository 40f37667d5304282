//! Whole frames over a socket that never blocks.

use crate::sys::socket::{PollSet, Socket};
use crate::types::MAX_RANKS;
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use crate::wire::{self, HEADER_BYTES, Header};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

pub struct Channel {
    pub socket: Socket,
    /// A descriptor that came with a frame.
    pub passed: Option<OwnedFd>,
    inbox: Vec<u8>,
    /// Shared, since a root sends the same table to every rank.
    outbox: VecDeque<Arc<[u8]>>,
    sent: usize,
}

impl Channel {
    pub fn new(socket: Socket) -> Self {
        Self { socket, passed: None, inbox: Vec::new(), outbox: VecDeque::new(), sent: 0 }
    }

    /// Sends what fits now and queues the rest. A failure shows at the next [`Self::receive`].
    pub fn send(&mut self, frame: Arc<[u8]>) {
        self.outbox.push_back(frame);
        self.flush();
    }

    /// Passes a descriptor with a frame that is small enough for an idle socket.
    pub fn pass(&mut self, frame: &Frame, fd: BorrowedFd) -> io::Result<()> {
        self.socket.send(&frame.encode(), Some(fd)).map(drop)
    }

    pub fn flush(&mut self) {
        while let Some(frame) = self.outbox.front() {
            match self.socket.send(&frame[self.sent..], None) {
                Ok(Some(sent)) if self.sent + sent < frame.len() => self.sent += sent,
                Ok(None) => return,
                Ok(Some(_)) | Err(_) => {
                    self.outbox.pop_front();
                    self.sent = 0;
                }
            }
        }
    }

    /// The next frame, if it is all there. Nothing beyond it is read, and nothing is allocated for a payload over
    /// `limit`.
    pub fn receive(&mut self, limit: usize) -> io::Result<Option<Frame>> {
        let invalid = |fault| io::Error::new(ErrorKind::InvalidData, format!("an invalid frame arrived: {fault}"));
        self.flush();
        loop {
            let had = self.inbox.len();
            let payload =
                if had < HEADER_BYTES { 0 } else { Header::decode(&self.inbox).map_err(invalid)?.payload_bytes };
            if payload > limit as u64 {
                return Err(invalid(wire::FrameError::PayloadTooLarge(payload)));
            }
            let whole = HEADER_BYTES + payload as usize;
            if had == whole {
                let bytes = std::mem::take(&mut self.inbox);
                let (header, payload) = wire::decode(&bytes).map_err(invalid)?;
                return Ok(Some(Frame { header, payload: payload.to_vec() }));
            }
            self.inbox.resize(whole, 0);
            let received = self.socket.receive(&mut self.inbox[had..], &mut self.passed);
            self.inbox.truncate(had + received.as_ref().map_or(0, |bytes| bytes.unwrap_or(0)));
            match received? {
                Some(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// Discards what arrives, and returns whether there is reason to stay open: the other end is, and has not itself
    /// given up.
    pub fn awaits_end(&mut self) -> bool {
        self.receive(MAX_RANKS * (PAYLOAD_LIMIT + 4))
            .is_ok_and(|frame| frame.is_none_or(|frame| frame.reason().is_none()))
    }

    pub fn watch(&self, set: &mut PollSet) {
        set.add(&self.socket, !self.outbox.is_empty());
    }
}
