//! Keeps a copy of the last bytes of a stream. A *position* is the number of bytes that come before in the stream.

use crate::error::Result;
use crate::sys::{View, heap};

const SMALLEST_RING_BYTES: usize = 64 << 10;
/// A link that writes this much at once is likely to fill its socket's send buffer some day.
const LARGE_WRITE_BYTES: usize = 32 << 10;
/// Such a link reserves room for the largest send buffer that Linux makes by default, so that later calls allocate nothing.
/// Pages that the ring has not grown into cost no memory.
const RESERVED_BYTES: usize = 6 << 20;

#[derive(Default)]
pub struct ResendBuffer {
    /// The kept bytes wrap around at the length of this vector. A `VecDeque` would wrap at its capacity, and so touch all
    /// that is reserved.
    ring: Vec<u8>,
    /// The index of the first byte that is kept.
    head: usize,
    kept_bytes: usize,
    /// The position behind the last byte.
    end: u64,
}

impl ResendBuffer {
    /// The position of the first byte that is kept.
    pub fn start(&self) -> u64 {
        self.end - self.kept_bytes as u64
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns the index in the ring of the byte that lies `offset` behind the first.
    fn index_of(&self, offset: usize) -> usize {
        let index = self.head + offset;
        index.checked_sub(self.ring.len()).unwrap_or(index)
    }

    pub fn discard_before(&mut self, position: u64) {
        if position >= self.end {
            // The start of the ring is the part that is likeliest to be in the cache.
            self.head = 0;
            self.kept_bytes = 0;
        } else if position > self.start() {
            let discarded_bytes = (position - self.start()) as usize;
            self.head = self.index_of(discarded_bytes);
            self.kept_bytes -= discarded_bytes;
        }
    }

    /// Adds `bytes` to the stream, and keeps only what lies from the position `keep_from` on.
    #[inline]
    pub fn append(&mut self, bytes: View, keep_from: u64) -> Result<()> {
        self.discard_before(keep_from);
        if bytes.len() >= LARGE_WRITE_BYTES && self.ring.capacity() < RESERVED_BYTES {
            self.reserve(RESERVED_BYTES)?;
        }
        let skipped = keep_from.saturating_sub(self.end) as usize;
        let kept = bytes.clip(skipped, usize::MAX);
        if self.kept_bytes + kept.len() > self.ring.len() {
            self.grow_to_hold(self.kept_bytes + kept.len())?;
        }
        kept.with_slice(|kept| self.push(kept));
        self.end += bytes.len() as u64;
        Ok(())
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        let tail = self.index_of(self.kept_bytes);
        let (before_wrap, after_wrap) = bytes.split_at(bytes.len().min(self.ring.len() - tail));
        self.ring[tail..][..before_wrap.len()].copy_from_slice(before_wrap);
        self.ring[..after_wrap.len()].copy_from_slice(after_wrap);
        self.kept_bytes += bytes.len();
    }

    #[cold]
    fn grow_to_hold(&mut self, bytes: usize) -> Result<()> {
        let ring_bytes = (bytes + bytes / 4).max(SMALLEST_RING_BYTES);
        if ring_bytes > self.ring.capacity() {
            self.reserve(2 * ring_bytes)?;
        }
        self.ring.rotate_left(self.head);
        self.head = 0;
        self.ring.resize(ring_bytes, 0);
        Ok(())
    }

    #[cold]
    fn reserve(&mut self, capacity: usize) -> Result<()> {
        let mut larger = Vec::new();
        heap::make_room(&mut larger, capacity)?;
        larger.extend_from_slice(&self.ring);
        self.ring = larger;
        Ok(())
    }

    /// Returns the bytes from `position` on, in two parts. The position must not lie before [`Self::start`].
    pub fn bytes_from(&self, position: u64) -> [View<'_>; 2] {
        let first = self.index_of((position - self.start()) as usize);
        let bytes = (self.end - position) as usize;
        let bytes_before_wrap = bytes.min(self.ring.len() - first);
        [View::of(&self.ring[first..][..bytes_before_wrap]), View::of(&self.ring[..bytes - bytes_before_wrap])]
    }

    /// Gives the memory back.
    pub fn free(&mut self) {
        *self = Self { end: self.end, ..Self::default() };
    }
}

#[test]
fn it_holds_the_end_of_the_stream_and_no_more_than_it_is_asked_to() {
    let stream: Vec<u8> = (0..4_000_000).map(|index| (index % 251) as u8).collect();
    let mut buffer = ResendBuffer::default();
    let mut keep_from = 0;
    for (index, piece) in stream.chunks(70_001).enumerate() {
        let end = buffer.end() as usize + piece.len();
        let wanted_bytes = if index < 30 { 600_000 } else { [0, 1, 70_001, 90_000][index % 4] };
        keep_from = end.saturating_sub(wanted_bytes).max(keep_from);
        buffer.append(View::of(piece), keep_from as u64).unwrap();
        assert_eq!((buffer.start(), buffer.end()), (keep_from as u64, end as u64));
        for position in [keep_from, (keep_from + end) / 2, end] {
            let parts = buffer.bytes_from(position as u64).map(|part| part.with_slice(<[u8]>::to_vec));
            assert!(parts.concat() == stream[position..end]);
        }
    }
    assert!(buffer.ring.len() <= 1 << 20);
}
