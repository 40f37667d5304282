//! Whole frames over a connection that never blocks. Memory is taken as bytes arrive, not as headers promise.

use crate::sys::socket::{PollSet, Socket};
use crate::sys::{View, ViewMut};
use crate::wire::{Flags, FrameError, HEADER_BYTES, Header};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What is charged for keeping track of a payload, so that empty frames cannot pile up either.
const OVERHEAD: usize = 512;
const FIRST_STEP: usize = 64 << 10;

/// Counts the bytes of the payloads that are alive.
#[derive(Clone)]
pub struct Meter {
    held: Arc<AtomicUsize>,
    pub limit: usize,
}

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self { held: Arc::default(), limit }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    fn charge(&self, bytes: Vec<u8>) -> Payload {
        self.held.fetch_add(bytes.len() + OVERHEAD, Relaxed);
        Payload(bytes, self.clone())
    }

    pub fn piece(&self, bytes: Vec<u8>) -> Piece {
        Piece { range: 0..bytes.len(), whole: Arc::new(self.charge(bytes)) }
    }
}

struct Payload(Vec<u8>, Meter);

impl Payload {
    fn grow(&mut self, len: usize) -> io::Result<()> {
        let Self(bytes, meter) = self;
        let more = len - bytes.len();
        if meter.held() + more > meter.limit || bytes.try_reserve_exact(more).is_err() {
            return Err(ErrorKind::OutOfMemory.into());
        }
        meter.held.fetch_add(more, Relaxed);
        bytes.resize(len, 0);
        Ok(())
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        self.1.held.fetch_sub(self.0.len() + OVERHEAD, Relaxed);
    }
}

/// Part of a payload. Replies share the requests' memory.
#[derive(Clone)]
pub struct Piece {
    whole: Arc<Payload>,
    range: Range<usize>,
}

impl Piece {
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.range.len());
        Self { whole: self.whole.clone(), range: self.range.start + offset..self.range.start + offset + len }
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.whole.0[self.range.clone()]
    }
}

pub struct Frame {
    pub header: Header,
    pub payload: Piece,
}

pub struct Line {
    pub socket: Socket,
    meter: Meter,
    head: [u8; HEADER_BYTES],
    /// Once the header is complete.
    arriving: Option<(Header, Payload)>,
    /// Of the header, and then of the payload.
    filled: usize,
    outbox: VecDeque<Piece>,
    /// Bytes that have come in, and bytes of long frames that have gone out. Neither happens with a frozen peer.
    pub signs_of_life: u64,
    /// The same, without headers, which is all that a heartbeat has.
    pub payload_bytes: u64,
}

impl Line {
    pub fn new(socket: Socket, meter: Meter) -> Self {
        // Only one line has heartbeats, and a NAT forgets a connection that is silent.
        socket.keep_alive();
        let (head, outbox) = ([0; _], VecDeque::new());
        Self { socket, meter, head, arriving: None, filled: 0, outbox, signs_of_life: 0, payload_bytes: 0 }
    }

    /// Completes the header for the payload, and sends what fits. A failure shows at the next [`Self::receive`].
    pub fn send(&mut self, header: Header, payload: &[Piece]) {
        let payload_bytes = payload.iter().map(|piece| piece.len() as u64).sum();
        let checksum = payload.iter().fold(0, |before, piece| View::of(piece).crc32(before));
        let flags = header.flags | if payload_bytes > 0 { Flags::PAYLOAD } else { 0 };
        self.outbox.push_back(self.meter.piece(Header { flags, payload_bytes, checksum, ..header }.encode().to_vec()));
        self.outbox.extend(payload.iter().filter(|piece| !piece.is_empty()).cloned());
        self.flush();
    }

    pub fn send_owned(&mut self, (header, payload): (Header, Vec<u8>)) {
        self.send(header, &[self.meter.piece(payload)]);
    }

    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            let parts = [0, 1].map(|index| self.outbox.get(index).map_or(View::EMPTY, |piece| View::of(piece)));
            let mut sent = match self.socket.write(parts) {
                Ok(Some(sent)) => sent,
                Ok(None) => return,
                Err(_) => return self.outbox.clear(),
            };
            if sent > HEADER_BYTES {
                (self.signs_of_life, self.payload_bytes) = (self.signs_of_life + 1, self.payload_bytes + sent as u64);
            }
            while let Some(piece) = self.outbox.front_mut().filter(|_| sent > 0) {
                let taken = sent.min(piece.len());
                (piece.range.start, sent) = (piece.range.start + taken, sent - taken);
                if piece.is_empty() {
                    self.outbox.pop_front();
                }
            }
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    /// The next frame, if it is all there, and its payload is no longer than `longest`.
    pub fn receive(&mut self, longest: u64) -> io::Result<Option<Frame>> {
        let invalid =
            |fault: FrameError| io::Error::new(ErrorKind::InvalidData, format!("an invalid frame arrived: {fault}"));
        loop {
            let room = match &mut self.arriving {
                None if self.filled == HEADER_BYTES => {
                    let header = Header::decode(&self.head).map_err(invalid)?;
                    if header.payload_bytes > longest {
                        return Err(invalid(FrameError::PayloadTooLarge(header.payload_bytes)));
                    }
                    (self.arriving, self.filled) = (Some((header, self.meter.charge(Vec::new()))), 0);
                    continue;
                }
                None => &mut self.head[self.filled..],
                Some((header, _)) if self.filled as u64 == header.payload_bytes => break,
                Some((header, payload)) => {
                    if self.filled == payload.0.len() {
                        payload.grow((2 * self.filled).max(FIRST_STEP).min(header.payload_bytes as usize))?;
                    }
                    &mut payload.0[self.filled..]
                }
            };
            match self.socket.read(ViewMut::of(room))? {
                None => return Ok(None),
                Some(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
                Some(bytes) => {
                    (self.filled, self.signs_of_life) = (self.filled + bytes, self.signs_of_life + 1);
                    self.payload_bytes += self.arriving.as_ref().map_or(0, |_| bytes as u64);
                }
            }
        }
        let ((header, payload), len) = (self.arriving.take().expect("complete"), std::mem::take(&mut self.filled));
        if View::of(&payload.0).crc32(0) != header.checksum {
            return Err(invalid(FrameError::ChecksumMismatch));
        }
        Ok(Some(Frame { header, payload: Piece { whole: Arc::new(payload), range: 0..len } }))
    }

    pub fn watch(&self, set: &mut PollSet) {
        set.add(&self.socket, !self.is_flushed());
    }
}
