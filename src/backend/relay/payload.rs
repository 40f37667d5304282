//! Holds the payloads of frames, and counts their memory against a limit.

use crate::error::Result;
use crate::sys::{View, ViewMut, heap};
use crate::wire::framer::PayloadBuffer;
use std::io::{self, ErrorKind};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Each buffer counts as this much longer than it is, for its bookkeeping. So empty frames cannot pile up either.
const OVERHEAD_BYTES: usize = 512;

/// Counts the bytes of the buffers that are alive. Clones share the count.
#[derive(Clone)]
pub struct MemoryQuota {
    used_bytes: Arc<AtomicUsize>,
    limit: usize,
}

impl MemoryQuota {
    pub fn new(limit: usize) -> Self {
        Self { used_bytes: Arc::default(), limit }
    }

    pub fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// Counts `bytes` until the result is dropped, even if that exceeds the limit. Only growing a buffer can fail.
    pub fn count(&self, bytes: Vec<u8>) -> CountedBuffer {
        self.used_bytes.fetch_add(bytes.len() + OVERHEAD_BYTES, Relaxed);
        CountedBuffer { bytes, quota: self.clone() }
    }
}

/// Memory that counts against a quota for as long as it lives.
pub struct CountedBuffer {
    bytes: Vec<u8>,
    quota: MemoryQuota,
}

impl AsMut<[u8]> for CountedBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl PayloadBuffer for CountedBuffer {
    /// Fails with [`ErrorKind::OutOfMemory`] if the quota or the allocator refuses.
    fn grow(&mut self, len: usize) -> io::Result<()> {
        let added_bytes = len - self.bytes.len();
        if self.quota.used_bytes() + added_bytes > self.quota.limit {
            return Err(ErrorKind::OutOfMemory.into());
        }
        self.bytes.grow(len)?;
        self.quota.used_bytes.fetch_add(added_bytes, Relaxed);
        Ok(())
    }
}

impl Drop for CountedBuffer {
    fn drop(&mut self) {
        self.quota.used_bytes.fetch_sub(self.bytes.len() + OVERHEAD_BYTES, Relaxed);
    }
}

/// A reference-counted range of a buffer. The coordinator's replies are made of ranges of the requests, without a copy.
#[derive(Clone)]
pub struct SharedBytes {
    buffer: Arc<CountedBuffer>,
    range: Range<usize>,
}

impl SharedBytes {
    /// Panics unless the slice lies within these bytes.
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.range.len());
        let start = self.range.start + offset;
        Self { buffer: self.buffer.clone(), range: start..start + len }
    }
}

impl From<CountedBuffer> for SharedBytes {
    fn from(buffer: CountedBuffer) -> Self {
        Self { range: 0..buffer.bytes.len(), buffer: Arc::new(buffer) }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer.bytes[self.range.clone()]
    }
}

/// Copies `parts`, one after the other, into the payload of a request.
pub fn concatenate<'a>(parts: impl Iterator<Item = View<'a>> + Clone) -> Result<Vec<u8>> {
    let mut payload = heap::zeroed(parts.clone().map(View::len).sum())?;
    let mut offset = 0;
    for part in parts {
        ViewMut::of(&mut payload[offset..]).copy_from(part);
        offset += part.len();
    }
    Ok(payload)
}
