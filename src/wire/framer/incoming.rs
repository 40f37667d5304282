//! The receiving half of the framer.

use crate::sys::View;
use crate::wire::frame::{FrameError, HEADER_BYTES, Header};
use std::io::{self, ErrorKind};

/// A payload's buffer starts at this size at most, and doubles each time that it is full.
const FIRST_ALLOCATION_BYTES: usize = 64 << 10;

/// A frame whose header has arrived and is valid, and whose payload the caller stores wherever it likes.
///
/// After each read, pass the bytes that it delivered to [`Self::advance`], until that returns true. An empty payload
/// needs one call too, with an empty view, so that its checksum is verified.
#[derive(Clone, Copy, Debug)]
pub struct IncomingFrame {
    header: Header,
    received_bytes: usize,
    /// The CRC-32 of the payload bytes received so far.
    checksum: u32,
}

impl IncomingFrame {
    /// Decodes the header at the start of `bytes`, and refuses it if its payload is longer than `payload_limit`.
    #[inline]
    pub fn begin(bytes: &[u8], payload_limit: u64) -> Result<Self, FrameError> {
        let header = Header::decode(bytes)?;
        if header.payload_bytes > payload_limit {
            return Err(FrameError::PayloadTooLarge(header.payload_bytes));
        }
        Ok(Self { header, received_bytes: 0, checksum: 0 })
    }

    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The offset in the payload at which the next bytes belong.
    #[inline]
    pub fn received_bytes(&self) -> usize {
        self.received_bytes
    }

    /// How many bytes of the payload have yet to arrive.
    #[inline]
    pub fn missing_bytes(&self) -> usize {
        self.header.payload_bytes as usize - self.received_bytes
    }

    /// Accounts for the next bytes of the payload. Returns true if the payload is complete and its checksum is right.
    #[inline]
    pub fn advance(&mut self, arrived: View) -> Result<bool, FrameError> {
        if arrived.len() > self.missing_bytes() {
            return Err(FrameError::FrameLengthMismatch);
        }
        self.checksum = arrived.crc32(self.checksum);
        self.received_bytes += arrived.len();
        if self.missing_bytes() > 0 {
            return Ok(false);
        }
        if self.checksum != self.header.checksum {
            return Err(FrameError::ChecksumMismatch);
        }
        Ok(true)
    }
}

/// The memory in which a [`FrameReader`] assembles a payload. Implement it to count that memory against a quota.
pub trait PayloadBuffer: AsMut<[u8]> {
    /// Lengthens the buffer to exactly `len` bytes, and keeps its contents.
    fn grow(&mut self, len: usize) -> io::Result<()>;
}

impl PayloadBuffer for Vec<u8> {
    fn grow(&mut self, len: usize) -> io::Result<()> {
        self.try_reserve_exact(len - self.len()).map_err(|_| ErrorKind::OutOfMemory)?;
        self.resize(len, 0);
        Ok(())
    }
}

/// Says what a read is for, so that a caller can count payload bytes apart from headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FramePart {
    Header,
    Payload,
}

/// Assembles whole frames from a byte stream.
///
/// It never reads beyond the end of a frame, so the stream can be handed to another reader between frames. It takes
/// memory as bytes arrive, not as a header promises them, so a header alone cannot make it allocate much.
pub struct FrameReader<Buffer = Vec<u8>> {
    state: ReadState<Buffer>,
}

enum ReadState<Buffer> {
    Header { bytes: [u8; HEADER_BYTES], filled: usize },
    Payload { frame: IncomingFrame, buffer: Buffer },
}

impl<Buffer> Default for FrameReader<Buffer> {
    fn default() -> Self {
        Self { state: ReadState::Header { bytes: [0; HEADER_BYTES], filled: 0 } }
    }
}

impl<Buffer: PayloadBuffer> FrameReader<Buffer> {
    /// Reads until a frame is complete and returns its header and payload, or returns `None` if the stream runs dry.
    ///
    /// `new_buffer` makes an empty buffer, once for each frame. `read` fills the start of a slice from the stream and
    /// returns how many bytes it read: `None` if it would block, and 0 at the end of the stream.
    ///
    /// An invalid frame gives [`ErrorKind::InvalidData`], and the end of the stream [`ErrorKind::UnexpectedEof`].
    /// Errors of `read` and of [`PayloadBuffer::grow`] are passed on.
    pub fn read_frame(
        &mut self,
        payload_limit: u64,
        mut new_buffer: impl FnMut() -> Buffer,
        mut read: impl FnMut(&mut [u8], FramePart) -> io::Result<Option<usize>>,
    ) -> io::Result<Option<(Header, Buffer)>> {
        loop {
            match &mut self.state {
                ReadState::Header { bytes, filled: HEADER_BYTES } => {
                    let frame = IncomingFrame::begin(bytes, payload_limit).map_err(invalid_frame)?;
                    self.state = ReadState::Payload { frame, buffer: new_buffer() };
                }
                ReadState::Header { bytes, filled } => {
                    let Some(len) = refuse_end(read(&mut bytes[*filled..], FramePart::Header)?)? else {
                        return Ok(None);
                    };
                    *filled += len;
                }
                ReadState::Payload { frame, buffer } => {
                    let room = room_for_more(frame, buffer)?;
                    let len = if room.is_empty() { Some(0) } else { refuse_end(read(room, FramePart::Payload)?)? };
                    let Some(len) = len else { return Ok(None) };
                    if frame.advance(View::of(&room[..len])).map_err(invalid_frame)? {
                        return Ok(Some(self.take_frame()));
                    }
                }
            }
        }
    }

    /// Hands out the complete frame, and gets ready for the next header.
    fn take_frame(&mut self) -> (Header, Buffer) {
        match std::mem::take(self).state {
            ReadState::Payload { frame, buffer } => (frame.header, buffer),
            ReadState::Header { .. } => unreachable!("a frame is complete only after its header"),
        }
    }
}

/// The unfilled part of the buffer, which grows first if it is full. It is empty only if no byte is missing.
fn room_for_more<'a>(frame: &IncomingFrame, buffer: &'a mut impl PayloadBuffer) -> io::Result<&'a mut [u8]> {
    let received = frame.received_bytes();
    if frame.missing_bytes() > 0 && received == buffer.as_mut().len() {
        let doubled = (2 * received).max(FIRST_ALLOCATION_BYTES);
        buffer.grow(doubled.min(received + frame.missing_bytes()))?;
    }
    Ok(&mut buffer.as_mut()[received..])
}

/// Turns a read of no bytes, which is the end of the stream, into an error.
fn refuse_end(bytes_read: Option<usize>) -> io::Result<Option<usize>> {
    if bytes_read == Some(0) {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed"));
    }
    Ok(bytes_read)
}

fn invalid_frame(fault: FrameError) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("an invalid frame arrived: {fault}"))
}
