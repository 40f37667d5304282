//! The layer exchange in safe Rust.
#![allow(unsafe_code)]

use super::communicator::{Communicator, c_rank};
use crate::error::{Result, ensure, error};
use crate::raw::{CommHandle, ExchangeArgs, Pool, RawPart, RawPayload};
use crate::sys::lock;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Some bytes of a payload.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Part<'a>(RawPart, PhantomData<&'a [u8]>);

impl<'a> Part<'a> {
    /// A part that has arrived when the receiver's body starts.
    pub fn early(data: &'a [u8]) -> Self {
        Self::bulk(data, &[])
    }

    /// A part that arrives chunk by chunk. `chunk_ends` has the offset at which each chunk of the map ends.
    pub fn bulk(data: &'a [u8], chunk_ends: &'a [usize]) -> Self {
        let raw = RawPart {
            data: data.as_ptr(),
            bytes: data.len(),
            chunk_ends: chunk_ends.as_ptr(),
            chunks: chunk_ends.len(),
        };
        Self(raw, PhantomData)
    }
}

/// What one rank gives another.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a>(RawPayload, PhantomData<&'a [u8]>);

impl<'a> Payload<'a> {
    pub const NOTHING: Self = Self(RawPayload::NOTHING, PhantomData);

    pub fn of(parts: &'a [Part<'a>]) -> Self {
        Self(RawPayload { parts: parts.as_ptr().cast(), count: parts.len() }, PhantomData)
    }
}

/// A [`RawPayload`] that has been received. It has an address for a pointer, so that it can pass between threads.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ReceivedPayload {
    /// It is 0 if the rank gave nothing.
    parts_address: usize,
    part_count: usize,
}

/// Where received payloads get their memory. It returns there when they are dropped.
#[derive(Default)]
pub struct SparePool {
    buffers: Arc<Pool>,
    /// Empty vectors for [`Received`], kept so that the steady state allocates nothing.
    lists: Mutex<Vec<Vec<ReceivedPayload>>>,
}

/// What each rank has given this one.
pub struct Received<'pool> {
    pool: &'pool SparePool,
    payloads: Vec<ReceivedPayload>,
}

impl<'pool> Received<'pool> {
    fn new(pool: &'pool SparePool, ranks: usize) -> Self {
        let mut payloads = lock(&pool.lists).pop().unwrap_or_default();
        payloads.resize(ranks, ReceivedPayload::default());
        Self { pool, payloads }
    }

    /// The arguments of an exchange that fills this value.
    fn args<'a>(&mut self, sends: &[Payload], root: Option<i32>, chunk_map: &'a [usize]) -> ExchangeArgs<'a> {
        let pool = Ok(self.pool.buffers.clone());
        ExchangeArgs {
            sends: sends.as_ptr().cast(),
            root,
            chunk_map,
            pool,
            received: self.payloads.as_mut_ptr().cast(),
        }
    }

    /// The count of parts, or `None` if the rank gave nothing.
    pub fn parts(&self, from: usize) -> Option<usize> {
        let payload = self.payloads.get(from)?;
        (payload.parts_address != 0).then_some(payload.part_count)
    }

    /// The data of a part, or `None` if there is no such part.
    pub fn part(&self, from: usize, part: usize) -> Option<&[u8]> {
        let raw = self.raw_part(from, part)?;
        // SAFETY: the program gets this value only once the exchange has ended.
        Some(unsafe { self.bytes(raw, 0..raw.bytes) })
    }

    fn raw_part(&self, from: usize, part: usize) -> Option<RawPart> {
        if part >= self.parts(from)? {
            return None;
        }
        // SAFETY: the pool has lent an array of so many parts, until this value is dropped.
        Some(unsafe { (self.payloads[from].parts_address as *const RawPart).add(part).read() })
    }

    /// # Safety
    /// `part` must be one of this value's, and this range of it must have arrived.
    unsafe fn bytes(&self, part: RawPart, range: Range<usize>) -> &[u8] {
        // SAFETY: the pool has lent the data until this value is dropped, and what has arrived is not written again.
        unsafe { std::slice::from_raw_parts(part.data.add(range.start), range.len()) }
    }
}

impl Drop for Received<'_> {
    fn drop(&mut self) {
        // It fails only if an abort is still tidying up. The buffers then stay in the pool unused.
        let _ = self.pool.buffers.recycle(self.payloads.iter().map(|payload| payload.parts_address));
        self.payloads.clear();
        lock(&self.pool.lists).push(std::mem::take(&mut self.payloads));
    }
}

/// An exchange that is under way, as its body sees it.
pub struct Arrivals<'a> {
    handle: CommHandle,
    received: &'a Received<'a>,
}

/// One chunk of every bulk part. It has arrived from all partners.
pub struct Chunk<'a> {
    received: &'a Received<'a>,
    index: usize,
}

impl Arrivals<'_> {
    /// The count of parts, or `None` if the rank gives nothing.
    pub fn parts(&self, from: usize) -> Option<usize> {
        self.received.parts(from)
    }

    /// The data of a part, or `None` unless it is an early one.
    pub fn early(&self, from: usize, part: usize) -> Option<&[u8]> {
        let raw = self.received.raw_part(from, part).filter(|raw| raw.chunks == 0)?;
        // SAFETY: the early parts have arrived before the body starts.
        Some(unsafe { self.received.bytes(raw, 0..raw.bytes) })
    }

    /// Blocks until the chunk has come from all partners.
    pub fn wait(&self, chunk: usize) -> Result<Chunk<'_>> {
        self.handle.wait_for_chunk(chunk)?;
        Ok(Chunk { received: self.received, index: chunk })
    }
}

impl<'a> Chunk<'a> {
    /// This chunk of a part, or `None` unless it is a bulk one.
    pub fn of(&self, from: usize, part: usize) -> Option<&'a [u8]> {
        let raw = self.received.raw_part(from, part).filter(|raw| raw.chunks > 0)?;
        // SAFETY: a bulk part has an end for each chunk.
        let ends = unsafe { std::slice::from_raw_parts(raw.chunk_ends, raw.chunks) };
        let start = if self.index == 0 { 0 } else { ends[self.index - 1] };
        // SAFETY: this value is made only once the chunk has arrived.
        Some(unsafe { self.received.bytes(raw, start..ends[self.index]) })
    }
}

/// Ends an exchange whose body panics, before unwinding frees the data that it sends.
struct EndOnPanic(CommHandle);

impl Drop for EndOnPanic {
    fn drop(&mut self) {
        let _ = self.0.end_exchange();
    }
}

impl Communicator {
    fn check_sends(&self, sends: &[Payload]) -> Result<()> {
        let given = sends.len();
        let ranks = self.ranks();
        ensure!(given == ranks, InvalidArgument, "there are {given} payloads for {ranks} ranks; give one for each");
        Ok(())
    }

    /// Gives rank r `sends[r]`, and runs `body` while the bulk parts move. `chunk_map` has the position at which each
    /// chunk ends, and is the same on all ranks.
    ///
    /// ```
    /// use gxcl::{Communicator, Part, Payload, SparePool};
    ///
    /// std::thread::scope(|scope| {
    ///     for comm in Communicator::init_all(2).unwrap() {
    ///         scope.spawn(move || {
    ///             let (peer, pool) = (1 - comm.rank(), SparePool::default());
    ///             let parts = [Part::early(b"header"), Part::bulk(b"onethree", &[3, 8])];
    ///             let mut sends = [Payload::NOTHING; 2];
    ///             sends[peer] = Payload::of(&parts);
    ///             let body = |arrivals: &gxcl::Arrivals| arrivals.wait(1).unwrap().of(peer, 1) == Some(b"three");
    ///             let (is_right, received) = comm.exchange_with(&sends, &[10, 20], &pool, body).unwrap();
    ///             assert!(is_right && received.part(peer, 0) == Some(b"header"));
    ///         });
    ///     }
    /// });
    /// ```
    pub fn exchange_with<'pool, R>(
        &self,
        sends: &[Payload],
        chunk_map: &[usize],
        pool: &'pool SparePool,
        body: impl FnOnce(&Arrivals) -> R,
    ) -> Result<(R, Received<'pool>)> {
        self.check_sends(sends)?;
        let mut received = Received::new(pool, self.ranks());
        // SAFETY: the payloads are borrowed, and the exchange is ended below, also after a panic.
        unsafe { self.handle.begin_exchange(received.args(sends, None, chunk_map)) }?;
        let on_panic = EndOnPanic(self.handle);
        let value = body(&Arrivals { handle: self.handle, received: &received });
        std::mem::forget(on_panic);
        match self.handle.end_exchange() {
            Ok(()) => Ok((value, received)),
            // The communicator is borrowed, so only an abort can have made its handle stale.
            Err(_) if self.handle.rank().is_err() => {
                Err(error!(InvalidUsage, "the communicator was aborted by another thread"))
            }
            Err(failure) => Err(failure),
        }
    }

    /// An exchange of early parts alone, which is complete when it returns.
    pub fn exchange<'pool>(&self, sends: &[Payload], pool: &'pool SparePool) -> Result<Received<'pool>> {
        self.check_sends(sends)?;
        self.exchange_or_gather(sends, None, pool)
    }

    /// Collects every rank's early parts on `root`. The others receive nothing.
    pub fn gather_parts<'pool>(&self, parts: &[Part], root: usize, pool: &'pool SparePool) -> Result<Received<'pool>> {
        self.exchange_or_gather(&[Payload::of(parts)], Some(c_rank(root)), pool)
    }

    fn exchange_or_gather<'pool>(
        &self,
        sends: &[Payload],
        root: Option<i32>,
        pool: &'pool SparePool,
    ) -> Result<Received<'pool>> {
        let mut received = Received::new(pool, self.ranks());
        // SAFETY: the payloads are borrowed, and the call is complete when it returns.
        unsafe { self.handle.exchange(received.args(sends, root, &[]), None) }?;
        Ok(received)
    }
}
