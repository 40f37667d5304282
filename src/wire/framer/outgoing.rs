//! The sending half of the framer.

use crate::sys::View;
use crate::wire::frame::{Flags, HEADER_BYTES, Header};
use std::collections::VecDeque;
use std::io;
use std::ops::Deref;

impl Header {
    /// Sets the payload flag, length and checksum for a payload that consists of `parts`, one after the other.
    /// Unlike [`Header::carrying`], it leaves the element type and the count as they are.
    #[inline]
    pub(crate) fn with_payload<'a>(mut self, parts: impl IntoIterator<Item = View<'a>>) -> Self {
        self.payload_bytes = 0;
        self.checksum = 0;
        for part in parts {
            self.payload_bytes += part.len() as u64;
            self.checksum = part.crc32(self.checksum);
        }
        self.flags &= !Flags::PAYLOAD;
        if self.payload_bytes > 0 {
            self.flags |= Flags::PAYLOAD;
        }
        self
    }
}

/// A frame that is being written, whose payload stays in the caller's memory.
///
/// Write [`Self::unwritten`] to the stream and pass the number of bytes that it took to [`Self::advance`], until
/// [`Self::is_written`].
#[derive(Clone, Copy, Debug)]
pub struct OutgoingFrame {
    header: [u8; HEADER_BYTES],
    /// The length of the header and the payload together.
    frame_bytes: usize,
    written_bytes: usize,
}

impl OutgoingFrame {
    /// Starts a frame. `header` must already describe the payload: see [`Header::with_payload`].
    #[inline]
    pub fn begin(header: &Header) -> Self {
        Self { header: header.encode(), frame_bytes: HEADER_BYTES + header.payload_bytes as usize, written_bytes: 0 }
    }

    /// The rest of the header and the rest of `payload`, for one gathering write. Either may be empty.
    #[inline]
    pub fn unwritten<'a>(&'a self, payload: View<'a>) -> [View<'a>; 2] {
        let header_rest = View::of(&self.header).clip(self.written_bytes, usize::MAX);
        let payload_rest = payload.clip(self.written_bytes.saturating_sub(HEADER_BYTES), usize::MAX);
        [header_rest, payload_rest]
    }

    /// Records that the stream has taken `bytes` more of this frame.
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.written_bytes += bytes;
        debug_assert!(self.written_bytes <= self.frame_bytes);
    }

    #[inline]
    pub fn is_written(&self) -> bool {
        self.written_bytes == self.frame_bytes
    }
}

/// Buffers that wait for room in a byte stream, in order. A buffer is a whole encoded frame or any part of one.
pub struct WriteQueue<Buffer> {
    buffers: VecDeque<Buffer>,
    /// How many bytes of the first buffer have been written.
    written_bytes: usize,
}

impl<Buffer> Default for WriteQueue<Buffer> {
    fn default() -> Self {
        Self { buffers: VecDeque::new(), written_bytes: 0 }
    }
}

impl<Buffer: Deref<Target = [u8]>> WriteQueue<Buffer> {
    /// Queues a buffer for the next [`Self::flush`]. An empty one is dropped.
    pub fn push(&mut self, buffer: Buffer) {
        if !buffer.is_empty() {
            self.buffers.push_back(buffer);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// Writes until the queue is empty or the stream is full, and drops each buffer once it is written.
    ///
    /// `write` is offered the next two buffers, so that a header and its payload can leave in one system call. It
    /// returns how many bytes it wrote, or `None` if it would block. If it fails, the queue is emptied, because the
    /// stream is broken.
    pub fn flush(&mut self, mut write: impl FnMut([View; 2]) -> io::Result<Option<usize>>) -> io::Result<()> {
        while let Some(first) = self.buffers.front() {
            let second = self.buffers.get(1).map_or(View::EMPTY, |buffer| View::of(buffer));
            match write([View::of(&first[self.written_bytes..]), second]) {
                Ok(Some(bytes)) => self.advance(bytes),
                Ok(None) => break,
                Err(failure) => {
                    *self = Self::default();
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, bytes: usize) {
        self.written_bytes += bytes;
        while let Some(first) = self.buffers.front()
            && self.written_bytes >= first.len()
        {
            self.written_bytes -= first.len();
            self.buffers.pop_front();
        }
    }
}
