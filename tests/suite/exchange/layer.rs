//! Helpers that hold the arguments of an exchange.

use crate::support::*;

pub const NO_PAYLOAD: gxclPayload_t = gxclPayload_t { parts: null(), nParts: 0 };
pub const CHUNK_MAP: [usize; 4] = [1, 2, 3, 4];
/// This many bytes are more than any link buffers.
pub const LARGE: usize = 48 * MIB;

pub fn new_pool() -> gxclSparePool_t {
    let mut pool = null_mut();
    ok(unsafe { gxclSparePoolCreate(&mut pool, 0, 0) });
    pool
}

/// Describes `data` as an early part, which has no chunks.
pub fn early_part(data: &[u8]) -> gxclPart_t {
    gxclPart_t { data: data.as_ptr().cast(), bytes: data.len(), chunkEnds: null(), nChunks: 0 }
}

/// Returns the bytes of the first part of a payload that has been received and not yet recycled.
pub fn first_part(payload: &gxclPayload_t) -> &[u8] {
    unsafe {
        let part = *payload.parts;
        std::slice::from_raw_parts(part.data.cast(), part.bytes)
    }
}

/// The exchange of one model layer, in which a rank gives every peer the same bulk part.
pub struct Layer {
    pub comm: Comm,
    pool: gxclSparePool_t,
    data: Vec<u8>,
    sends: Vec<gxclPayload_t>,
    pub received: Vec<gxclPayload_t>,
}

impl Layer {
    pub fn new(comm: Comm, data: Vec<u8>) -> Self {
        let sends = vec![NO_PAYLOAD; comm.ranks];
        let received = vec![NO_PAYLOAD; comm.ranks];
        Self { comm, pool: new_pool(), data, sends, received }
    }

    /// Begins to send the first `bytes` of the data, in four chunks of which the first is empty.
    pub fn begin(&mut self, bytes: usize, map: &[usize]) -> gxclResult_t {
        let ends = [0, bytes / 3, bytes / 2, bytes];
        let part = gxclPart_t { data: self.data.as_ptr().cast(), bytes, chunkEnds: ends.as_ptr(), nChunks: ends.len() };
        self.sends.fill(gxclPayload_t { parts: &part, nParts: 1 });
        self.sends[self.comm.rank] = NO_PAYLOAD;
        let received = self.received.as_mut_ptr();
        unsafe { gxclExchangeBegin(self.sends.as_ptr(), received, map.as_ptr(), map.len(), self.pool, self.comm.raw) }
    }

    /// Gives what was received back to the pool.
    pub fn recycle(&mut self) {
        ok(unsafe { gxclSparePoolRecycle(self.pool, self.received.as_mut_ptr(), self.received.len()) });
    }

    pub fn end_and_recycle(&mut self) {
        ok(gxclExchangeEnd(self.comm.raw));
        self.recycle();
    }
}

pub fn wait_for_chunk(comm: Comm, chunk: usize) -> gxclResult_t {
    gxclExchangeWait(chunk, comm.raw)
}
