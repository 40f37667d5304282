//! A [`Link`] between two ranks of a board: a ring of stamped heads and a ring of bytes in each direction.
//! A packet is cut into chunks, so that the reader copies one out while the writer copies the next one in.
#![allow(unsafe_code)]

use super::board::Board;
use super::layout::Apart;
use crate::error::{Error, Result, ensure, error};
use crate::sys::cache::Way;
use crate::sys::{Mapping, PAGE, View, ViewMut};
use crate::transport::{Envelope, Link, Packet, Traffic};
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

const HEADS: u64 = 64;
const INLINE_BYTES: usize = 96;
/// Chunks start on multiples of this, so one that is cut at the ring's end is too long to go inline, and moves on.
const GRAIN: usize = 128;
const _: () = assert!(INLINE_BYTES < GRAIN);
const CHUNK: usize = 32 << 10;

#[repr(C, align(128))]
struct Head {
    /// The chunk's number plus one, stored last.
    stamp: AtomicU64,
    tag: AtomicU64,
    bytes: AtomicU64,
    packet: AtomicU32,
    chunk_bytes: AtomicU32,
    inline: UnsafeCell<[u8; INLINE_BYTES]>,
}

#[repr(C)]
struct Control {
    heads: [Head; HEADS as usize],
    /// The chunks and ring bytes that the reader is done with.
    read: Apart<[AtomicU64; 2]>,
}

/// Enough for the mailbox's eager budget, and more where few lanes share the memory.
fn ring_bytes(ranks: usize) -> usize {
    if ranks <= 8 { 256 << 10 } else { 128 << 10 }
}

pub(super) fn pair_bytes(ranks: usize) -> usize {
    (2 * (size_of::<Control>() + ring_bytes(ranks))).next_multiple_of(PAGE)
}

/// One side's place in one direction.
#[derive(Clone, Copy, Default)]
struct Cursor {
    chunks: u64,
    ring_bytes: u64,
    /// Of the current packet's payload.
    moved: usize,
}

impl Cursor {
    fn after(self, chunk_bytes: usize, payload_bytes: usize) -> Self {
        let in_ring = if chunk_bytes > INLINE_BYTES { chunk_bytes.next_multiple_of(GRAIN) } else { 0 };
        let moved = self.moved + chunk_bytes;
        let moved = if moved < payload_bytes { moved } else { 0 };
        Self { chunks: self.chunks + 1, ring_bytes: self.ring_bytes + in_ring as u64, moved }
    }
}

/// One direction.
struct Lane<'a> {
    control: &'a Control,
    ring: ViewMut<'a>,
}

impl<'a> Lane<'a> {
    fn new(mapping: &'a Mapping, ring_bytes: usize, direction: usize) -> Self {
        let len = size_of::<Control>() + ring_bytes;
        let memory = mapping.view_mut().slice(direction * len, len);
        // SAFETY: the memory is aligned and large enough, and `Control` is all atomics and cells, valid when zeroed.
        let control = unsafe { &*memory.as_ptr().cast() };
        Self { control, ring: memory.slice(size_of::<Control>(), ring_bytes) }
    }

    fn head(&self, at: Cursor) -> &'a Head {
        &self.control.heads[(at.chunks % HEADS) as usize]
    }

    fn stamped(&self, at: Cursor) -> Option<&'a Head> {
        Some(self.head(at)).filter(|head| head.stamp.load(Acquire) == at.chunks + 1)
    }

    fn offset(&self, at: Cursor) -> usize {
        at.ring_bytes as usize & (self.ring.len() - 1)
    }

    fn chunk(&self, at: Cursor, bytes: usize) -> ViewMut<'a> {
        if bytes > INLINE_BYTES {
            return self.ring.slice(self.offset(at), bytes);
        }
        // SAFETY: the bytes are in a cell, and stamps order their use.
        unsafe { ViewMut::from_raw(self.head(at).inline.get().cast(), bytes) }
    }
}

pub struct LaneLink {
    board: Arc<Board>,
    peer: usize,
    mapping: Mapping,
    ring_bytes: usize,
    outward: usize,
    written: Cursor,
    read: Cursor,
    /// The peer's [`Control::read`] when last loaded.
    peer_read: [u64; 2],
}

impl LaneLink {
    pub fn open(board: Arc<Board>, peer: usize, traffic: Traffic) -> Result<Self> {
        Ok(Self {
            mapping: board.open_lanes(peer, traffic)?,
            ring_bytes: ring_bytes(board.ranks()),
            outward: usize::from(board.rank > peer),
            written: Cursor::default(),
            read: Cursor::default(),
            peer_read: [0; 2],
            board,
            peer,
        })
    }
}

impl Link for LaneLink {
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool> {
        let lane = Lane::new(&self.mapping, self.ring_bytes, self.outward);
        for _ in 0..HEADS {
            let at = self.written;
            let chunk = payload.clip(at.moved, CHUNK.min(self.ring_bytes - lane.offset(at)));
            let next = at.after(chunk.len(), payload.len());
            let fits = |[chunks, bytes]: [u64; 2]| {
                next.chunks <= chunks + HEADS && next.ring_bytes <= bytes + self.ring_bytes as u64
            };
            if !fits(self.peer_read) {
                self.peer_read = lane.control.read.each_ref().map(|count| count.load(Acquire));
                if !fits(self.peer_read) {
                    break;
                }
            }
            let head = lane.head(at);
            lane.chunk(at, chunk.len()).copy_by(Way::over_readers_lines(chunk.len(), self.board.streams_pay), chunk);
            head.tag.store(envelope.tag, Relaxed);
            head.bytes.store(envelope.bytes as u64, Relaxed);
            head.packet.store(envelope.packet as u32, Relaxed);
            head.chunk_bytes.store(chunk.len() as u32, Relaxed);
            head.stamp.store(next.chunks, Release);
            self.written = next;
            if next.moved == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn peek(&mut self) -> Result<Option<Envelope>> {
        let lane = Lane::new(&self.mapping, self.ring_bytes, 1 - self.outward);
        let Some(head) = lane.stamped(self.read) else { return Ok(None) };
        let packet = Packet::ALL.get(head.packet.load(Relaxed) as usize);
        let packet = *packet.ok_or_else(|| error!(Remote, "shared memory has been overwritten"))?;
        Ok(Some(Envelope { packet, tag: head.tag.load(Relaxed), bytes: head.bytes.load(Relaxed) as usize }))
    }

    fn receive(&mut self, payload: ViewMut) -> Result<bool> {
        let lane = Lane::new(&self.mapping, self.ring_bytes, 1 - self.outward);
        for _ in 0..HEADS {
            let at = self.read;
            let Some(head) = lane.stamped(at) else { break };
            let bytes = head.chunk_bytes.load(Relaxed) as usize;
            ensure!(bytes <= payload.len() - at.moved, Remote, "shared memory has been overwritten");
            payload.slice(at.moved, bytes).copy_from(*lane.chunk(at, bytes));
            self.read = at.after(bytes, payload.len());
            lane.control.read[0].store(self.read.chunks, Release);
            lane.control.read[1].store(self.read.ring_bytes, Release);
            if self.read.moved == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn activity(&self) -> u64 {
        self.written.chunks + self.read.chunks
    }

    fn loss(&self) -> Option<Error> {
        self.board.loss_of(self.peer)
    }
}
