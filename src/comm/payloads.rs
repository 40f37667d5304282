//! The layer exchange in the Rust interface.
#![allow(unsafe_code)]

use super::Communicator;
use super::calls::When;
use super::control::Control;
use super::exchange::{self, ExchangeRequest};
use super::registry::Handle;
use crate::engine::{Pool, RawPart, RawPayload};
use crate::error::{Result, ensure};
use crate::sys::lock;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Some bytes of a payload.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Part<'a>(RawPart, PhantomData<&'a [u8]>);

impl<'a> Part<'a> {
    /// It is there when the body starts.
    pub fn early(data: &'a [u8]) -> Self {
        Self::bulk(data, &[])
    }

    /// `chunk_ends` has the offset at which each chunk of the map ends.
    pub fn bulk(data: &'a [u8], chunk_ends: &'a [usize]) -> Self {
        let (bytes, chunks) = (data.len(), chunk_ends.len());
        Self(RawPart { data: data.as_ptr(), bytes, chunk_ends: chunk_ends.as_ptr(), chunks }, PhantomData)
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

/// The address and count of a received payload's parts.
type Slot = [usize; 2];

/// Where received payloads come from, and return to when they are dropped.
#[derive(Default)]
pub struct SparePool {
    buffers: Arc<Pool>,
    lists: Mutex<Vec<Vec<Slot>>>,
}

/// What each rank has given this one.
pub struct Received<'pool> {
    pool: &'pool SparePool,
    slots: Vec<Slot>,
}

impl<'pool> Received<'pool> {
    fn new(pool: &'pool SparePool, ranks: usize) -> Self {
        let mut slots = lock(&pool.lists).pop().unwrap_or_default();
        slots.resize(ranks, [0; 2]);
        Self { pool, slots }
    }

    fn request<'a>(&mut self, sends: &[Payload], root: Option<i32>, map: &'a [usize]) -> ExchangeRequest<'a> {
        let (pool, received) = (Ok(self.pool.buffers.clone()), self.slots.as_mut_ptr().cast());
        ExchangeRequest { sends: sends.as_ptr().cast(), root, map, pool, received }
    }

    /// The count of parts, or `None` if the rank gave nothing.
    pub fn parts(&self, from: usize) -> Option<usize> {
        self.slots.get(from).filter(|slot| slot[0] != 0).map(|slot| slot[1])
    }

    fn raw(&self, from: usize, part: usize) -> Option<RawPart> {
        // SAFETY: the pool has lent this array.
        (part < self.parts(from)?).then(|| unsafe { (self.slots[from][0] as *const RawPart).add(part).read() })
    }

    /// `range` says which bytes of the part have arrived, and are wanted.
    fn bytes(&self, from: usize, part: usize, range: impl FnOnce(RawPart) -> Option<Range<usize>>) -> Option<&[u8]> {
        let raw = self.raw(from, part)?;
        // SAFETY: the pool has lent the data, and what has arrived is not written again.
        range(raw).map(|range| unsafe { std::slice::from_raw_parts(raw.data.add(range.start), range.len()) })
    }

    pub fn part(&self, from: usize, part: usize) -> Option<&[u8]> {
        self.bytes(from, part, |raw| Some(0..raw.bytes))
    }
}

impl Drop for Received<'_> {
    fn drop(&mut self) {
        // It fails only if an abort is still tidying up; the buffers then stay in the pool unused.
        let _ = self.pool.buffers.recycle(self.slots.iter().map(|slot| slot[0]));
        self.slots.clear();
        lock(&self.pool.lists).push(std::mem::take(&mut self.slots));
    }
}

/// An exchange, as its body sees it.
pub struct Arrivals<'a> {
    handle: Handle,
    received: &'a Received<'a>,
}

/// One chunk of every bulk part.
pub struct Chunk<'a>(&'a Received<'a>, usize);

impl Arrivals<'_> {
    /// The count of parts, or `None` if the rank gives nothing.
    pub fn parts(&self, from: usize) -> Option<usize> {
        self.received.parts(from)
    }

    /// `None` unless that is an early part.
    pub fn early(&self, from: usize, part: usize) -> Option<&[u8]> {
        self.received.bytes(from, part, |raw| (raw.chunks == 0).then_some(0..raw.bytes))
    }

    /// Blocks until the chunk has come from all partners.
    pub fn wait(&self, chunk: usize) -> Result<Chunk<'_>> {
        exchange::wait_for_chunk(self.handle, chunk).map(|()| Chunk(self.received, chunk))
    }
}

impl<'a> Chunk<'a> {
    /// `None` unless that is a bulk part.
    pub fn of(&self, from: usize, part: usize) -> Option<&'a [u8]> {
        self.0.bytes(from, part, |raw| {
            // SAFETY: a bulk part has an end for each chunk.
            let ends = (raw.chunks > 0).then(|| unsafe { std::slice::from_raw_parts(raw.chunk_ends, raw.chunks) })?;
            Some(self.1.checked_sub(1).map_or(0, |before| ends[before])..ends[self.1])
        })
    }
}

/// Ends an exchange whose body panics, before the data that it sends can go.
struct Ending(Handle, Option<Arc<Control>>);

impl Ending {
    fn end(&mut self) -> Result<()> {
        // After an abort the handle is stale at once, and the worker lets go a moment later.
        self.1.take().map_or(Ok(()), |control| exchange::end_on(self.0, &control))
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

impl Communicator {
    fn check_sends(&self, sends: &[Payload]) -> Result<()> {
        let (given, ranks) = (sends.len(), self.ranks());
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
        let (mut received, control) = (Received::new(pool, self.ranks()), self.handle.control()?);
        // SAFETY: the payloads are borrowed until `ending` has ended the exchange.
        unsafe { exchange::begin(self.handle, received.request(sends, None, chunk_map), When::Now) }?;
        let mut ending = Ending(self.handle, Some(control));
        let result = body(&Arrivals { handle: self.handle, received: &received });
        ending.end().map(|()| (result, received))
    }

    /// The exchange of early parts alone.
    pub fn exchange<'pool>(&self, sends: &[Payload], pool: &'pool SparePool) -> Result<Received<'pool>> {
        self.check_sends(sends)?;
        self.collect(sends, None, pool)
    }

    /// Collects every rank's early parts on `root`. The others receive nothing.
    pub fn gather_parts<'pool>(&self, parts: &[Part], root: usize, pool: &'pool SparePool) -> Result<Received<'pool>> {
        self.collect(&[Payload::of(parts)], Some(super::api::saturate(root)), pool)
    }

    fn collect<'pool>(&self, sends: &[Payload], root: Option<i32>, pool: &'pool SparePool) -> Result<Received<'pool>> {
        let mut received = Received::new(pool, self.ranks());
        // SAFETY: the payloads are borrowed, and the call is complete when it returns.
        unsafe { exchange::run(self.handle, received.request(sends, root, &[]), When::Now) }.map(|_| received)
    }
}
