//! A [`Link`] between two ranks on one host.
//!
//! Each direction is a queue with one writer and one reader: a ring of chunk headers, and a ring of bytes for the
//! chunks that do not fit in their header. A packet is cut into chunks, so that the reader copies one out while the
//! writer copies the next one in.
#![allow(unsafe_code)]

use super::link_layout::{
    CHUNK_ALIGNMENT, CHUNK_HEADERS, ChunkHeader, ControlBlock, INLINE_CHUNK_BYTES, queue_bytes, ring_bytes,
};
use super::segment::Segment;
use crate::error::{Error, Result, ensure, error};
use crate::sys::tuned_copier::TunedCopier;
use crate::sys::{Mapping, PAGE, View, ViewMut};
use crate::transport::{Envelope, Link, PacketKind, Traffic};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const MAX_CHUNK_BYTES: usize = 32 << 10;

/// Returns the error of a call that needs the link's peer, if that peer has exited. `health` supplies it.
pub type ExitCheck = Box<dyn Fn() -> Option<Error> + Send>;

/// How much has passed through one direction since the link was opened.
#[derive(Clone, Copy, Default)]
struct Position {
    chunks: u64,
    ring_bytes: u64,
}

/// How far the writer or the reader of one direction has come.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: Position,
    /// Where the next chunk starts in the payload of the current packet. It is 0 between packets.
    payload_offset: usize,
}

impl Cursor {
    /// The cursor after one more chunk, of a packet whose payload has `payload_bytes`.
    fn after_chunk(mut self, chunk_bytes: usize, payload_bytes: usize) -> Self {
        self.position.chunks += 1;
        if chunk_bytes > INLINE_CHUNK_BYTES {
            self.position.ring_bytes += chunk_bytes.next_multiple_of(CHUNK_ALIGNMENT) as u64;
        }
        self.payload_offset += chunk_bytes;
        if self.payload_offset >= payload_bytes {
            self.payload_offset = 0;
        }
        self
    }

    fn is_between_packets(self) -> bool {
        self.payload_offset == 0
    }
}

/// The shared memory of one direction.
struct Queue<'a> {
    control: &'a ControlBlock,
    ring: ViewMut<'a>,
}

impl<'a> Queue<'a> {
    /// Queue 0 of a link is written by the lower rank, and queue 1 by the higher.
    fn new(mapping: &'a Mapping, ring_bytes: usize, index: usize) -> Self {
        let len = size_of::<ControlBlock>() + ring_bytes;
        let memory = mapping.view_mut().slice(index * len, len);
        // SAFETY: the memory is aligned, large enough and mapped for `'a`. A control block is all atomics and cells,
        // and valid when zeroed.
        let control = unsafe { &*memory.as_ptr().cast() };
        Self { control, ring: memory.slice(size_of::<ControlBlock>(), ring_bytes) }
    }

    fn header(&self, position: Position) -> &'a ChunkHeader {
        &self.control.headers[(position.chunks % CHUNK_HEADERS) as usize]
    }

    /// The header of the chunk at `position`, if the writer has published that chunk.
    fn published_header(&self, position: Position) -> Option<&'a ChunkHeader> {
        let header = self.header(position);
        (header.sequence.load(Acquire) == position.chunks + 1).then_some(header)
    }

    fn ring_offset(&self, position: Position) -> usize {
        // The length is a power of two, so this is the remainder, without a division.
        position.ring_bytes as usize & (self.ring.len() - 1)
    }

    /// Where the data of the chunk at `position` is, if it has `bytes`.
    fn chunk_data(&self, position: Position, bytes: usize) -> ViewMut<'a> {
        if bytes > INLINE_CHUNK_BYTES {
            return self.ring.slice(self.ring_offset(position), bytes);
        }
        // SAFETY: the header's cell holds at least `bytes`, and the header's sequence number orders their use.
        unsafe { ViewMut::from_raw(self.header(position).inline_data.get().cast(), bytes) }
    }

    /// Whether the writer can go up to `end` while the reader is at `consumed`.
    fn has_room(&self, end: Position, consumed: Position) -> bool {
        end.chunks <= consumed.chunks + CHUNK_HEADERS && end.ring_bytes <= consumed.ring_bytes + self.ring.len() as u64
    }

    fn load_consumed(&self) -> Position {
        let consumed = &self.control.consumed;
        Position { chunks: consumed.chunks.load(Acquire), ring_bytes: consumed.ring_bytes.load(Acquire) }
    }

    fn store_consumed(&self, position: Position) {
        self.control.consumed.chunks.store(position.chunks, Release);
        self.control.consumed.ring_bytes.store(position.ring_bytes, Release);
    }
}

pub struct ShmLink {
    segment: Arc<Segment>,
    peer: usize,
    traffic: Traffic,
    peer_exit_error: ExitCheck,
    mapping: Mapping,
    ring_bytes: usize,
    /// How much of the outgoing ring has memory. Among many ranks, most links never carry a ring's worth of bytes.
    committed_ring_bytes: usize,
    /// The index of the queue that this rank writes. It reads the other.
    outgoing_queue: usize,
    write_cursor: Cursor,
    read_cursor: Cursor,
    /// How far the peer is known to have read. It is loaded again only when the queue seems full.
    peer_consumed: Position,
    copier: TunedCopier,
}

impl ShmLink {
    /// Opens this rank's end of the link to the local rank `peer`.
    pub fn open(segment: Arc<Segment>, peer: usize, traffic: Traffic, peer_exit_error: ExitCheck) -> Result<Self> {
        Ok(Self {
            mapping: segment.map_link(peer, traffic)?,
            ring_bytes: ring_bytes(segment.ranks()),
            committed_ring_bytes: 0,
            outgoing_queue: usize::from(segment.rank > peer),
            write_cursor: Cursor::default(),
            read_cursor: Cursor::default(),
            peer_consumed: Position::default(),
            copier: TunedCopier::for_peer(),
            segment,
            peer,
            traffic,
            peer_exit_error,
        })
    }

    /// Gives memory to the part of the outgoing ring that a payload of this length can reach.
    #[cold]
    fn commit_ring(&mut self, payload_bytes: usize) -> Result<()> {
        let reach = self.write_cursor.position.ring_bytes as usize + payload_bytes;
        let needed = reach.next_power_of_two().clamp(PAGE, self.ring_bytes);
        if needed > self.committed_ring_bytes {
            let ring_start = self.outgoing_queue * queue_bytes(self.segment.ranks()) + size_of::<ControlBlock>();
            self.segment.commit_link(self.peer, self.traffic, ring_start..ring_start + needed)?;
            self.committed_ring_bytes = needed;
        }
        Ok(())
    }
}

// `send` and `receive` move at most one ring of headers in a call, so that a fast peer cannot keep them from returning.
impl Link for ShmLink {
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool> {
        if self.committed_ring_bytes < self.ring_bytes && payload.len() > INLINE_CHUNK_BYTES {
            self.commit_ring(payload.len())?;
        }
        let queue = Queue::new(&self.mapping, self.ring_bytes, self.outgoing_queue);
        for _ in 0..CHUNK_HEADERS {
            let Cursor { position, payload_offset } = self.write_cursor;
            let bytes_until_wrap = self.ring_bytes - queue.ring_offset(position);
            let chunk = payload.clip(payload_offset, MAX_CHUNK_BYTES.min(bytes_until_wrap));
            let next = self.write_cursor.after_chunk(chunk.len(), payload.len());
            if !queue.has_room(next.position, self.peer_consumed) {
                self.peer_consumed = queue.load_consumed();
                if !queue.has_room(next.position, self.peer_consumed) {
                    break;
                }
            }

            self.copier.copy(queue.chunk_data(position, chunk.len()), chunk);
            let header = queue.header(position);
            header.tag.store(envelope.tag, Relaxed);
            header.envelope_bytes.store(envelope.bytes as u64, Relaxed);
            header.packet_kind.store(envelope.kind as u32, Relaxed);
            header.chunk_bytes.store(chunk.len() as u32, Relaxed);
            header.sequence.store(next.position.chunks, Release);
            self.write_cursor = next;
            if next.is_between_packets() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn peek_envelope(&mut self) -> Result<Option<Envelope>> {
        let queue = Queue::new(&self.mapping, self.ring_bytes, 1 - self.outgoing_queue);
        let Some(header) = queue.published_header(self.read_cursor.position) else { return Ok(None) };
        let Some(&packet) = PacketKind::ALL.get(header.packet_kind.load(Relaxed) as usize) else {
            return Err(error!(Remote, "shared memory has been overwritten"));
        };
        let bytes = header.envelope_bytes.load(Relaxed) as usize;
        Ok(Some(Envelope { kind: packet, tag: header.tag.load(Relaxed), bytes }))
    }

    fn receive(&mut self, payload: ViewMut) -> Result<bool> {
        let queue = Queue::new(&self.mapping, self.ring_bytes, 1 - self.outgoing_queue);
        for _ in 0..CHUNK_HEADERS {
            let Cursor { position, payload_offset } = self.read_cursor;
            let Some(header) = queue.published_header(position) else { break };
            let chunk_bytes = header.chunk_bytes.load(Relaxed) as usize;
            ensure!(chunk_bytes <= payload.len() - payload_offset, Remote, "shared memory has been overwritten");
            payload.slice(payload_offset, chunk_bytes).copy_from(*queue.chunk_data(position, chunk_bytes));
            self.read_cursor = self.read_cursor.after_chunk(chunk_bytes, payload.len());
            queue.store_consumed(self.read_cursor.position);
            if self.read_cursor.is_between_packets() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn progress_count(&self) -> u64 {
        self.write_cursor.position.chunks + self.read_cursor.position.chunks
    }

    fn peer_error(&self) -> Option<Error> {
        (self.peer_exit_error)()
    }
}
