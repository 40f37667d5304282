//! A stream of bytes in each direction, over one queue pair.
//!
//! Each end has a ring of slots that the other writes. A write fills one or more slots, and its immediate says how many
//! bytes, and how many slots its sender has emptied since it last said so: the *credit*. A sender copies to the same
//! slots of a ring of its own, unless the write is small enough to go inline or comes from a kept buffer.
#![allow(unsafe_code)]

use super::Kept;
use crate::error::{OrSystem, Result, error};
use crate::sys::socket::PollSet;
use crate::sys::verbs::{Completion, Path, Port, QueuePair, Region, Write};
use crate::sys::{Access, Mapping, MemoryFile, View, ViewMut};
use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

const SLOT_BYTES: usize = 8 << 10;
/// They hold more than a peer may send before this rank receives.
const SLOTS: usize = 64;
const RING_BYTES: usize = SLOTS * SLOT_BYTES;
/// So that the reader empties one part of the ring while the writer fills another.
const LARGEST_WRITE: usize = RING_BYTES / 4;
/// With this much credit owed, it goes in a write of its own.
const CREDIT_BATCH: usize = SLOTS / 4;
/// For a write to each slot, those with credit alone, and the probe.
const DEPTH: usize = SLOTS + SLOTS / CREDIT_BATCH + 4;
/// Below this, a copy is cheaper than waiting for the card to let go of the buffer.
const IN_PLACE_BYTES: usize = 32 << 10;
const CREDIT_SHIFT: u32 = 24;

/// What the other end needs to know.
#[derive(Clone, Copy)]
pub struct PipeAddress {
    pub queue: u32,
    pub key: u32,
    pub ring: u64,
}

pub struct Pipe {
    /// It goes first, so that the card has let go of the memory.
    queue: QueuePair,
    port: Port,
    /// Of the ring that the peer writes, and of the one that writes are made from.
    regions: [Region; 2],
    memory: Mapping,
    theirs: PipeAddress,
    largest_write: usize,
    next_outgoing: usize,
    credit: usize,
    /// The writes that have yet to complete: their bytes, and the kept buffer that they read.
    in_flight: VecDeque<(usize, Option<Arc<Region>>)>,
    /// The bytes of each write that has arrived; the slot of the first, and how much of that has been read.
    arrived: VecDeque<usize>,
    next_incoming: usize,
    consumed: usize,
    owed: usize,
    /// There have been completions since the last sleep. A read may have taken one that a write waits for.
    has_news: bool,
    /// The first; the queue pair then flushes all the rest.
    failure: Option<String>,
}

impl Pipe {
    pub fn new(port: Port) -> Result<Self> {
        let (file, name) = (MemoryFile::create("gxcl-rdma")?, &port.device.name);
        file.set_len(2 * RING_BYTES as u64)?;
        let memory = file.map(0, 2 * RING_BYTES, Access::ReadWrite)?.hide_from_children();
        let register = |ring: usize| {
            // SAFETY: the mapping is writable, and outlives the region.
            let region = unsafe { port.device.register(memory.view().slice(ring * RING_BYTES, RING_BYTES), ring == 0) };
            region.map_err(|cause| {
                error!(System, "cannot register memory with {name}: {cause}; each link locks 1 MiB, so raise ulimit -l")
            })
        };
        Ok(Self {
            regions: [register(0)?, register(1)?],
            queue: QueuePair::new(port, DEPTH as u32).or_system(format_args!("make a queue pair on {name}"))?,
            port,
            memory,
            theirs: PipeAddress { queue: 0, key: 0, ring: 0 },
            largest_write: 0,
            next_outgoing: 0,
            credit: SLOTS,
            in_flight: VecDeque::with_capacity(DEPTH),
            arrived: VecDeque::with_capacity(SLOTS),
            next_incoming: 0,
            consumed: 0,
            owed: 0,
            has_news: false,
            failure: None,
        })
    }

    pub fn address(&self) -> PipeAddress {
        PipeAddress {
            queue: self.queue.number(),
            key: self.regions[0].remote_key,
            ring: self.memory.view().address() as u64,
        }
    }

    /// `largest_message` is the peer's port's.
    pub fn connect(&mut self, theirs: PipeAddress, path: Path, largest_message: u32) -> Result<()> {
        self.theirs = theirs;
        self.largest_write = (largest_message.min(self.port.largest_message) as usize).clamp(1, LARGEST_WRITE);
        // So that packets of an earlier connection between the same queue numbers do not fit.
        let first_packet = (theirs.key ^ self.address().key).wrapping_mul(0x9e37_79b9) >> 8;
        self.queue
            .connect(path, first_packet)
            .or_system(format_args!("connect a queue pair on {}", self.port.device.name))
    }

    fn post(&mut self, parts: [(View, u32); 2], lender: Option<Arc<Region>>) {
        let (bytes, PipeAddress { key, ring, .. }) = (parts[0].0.len() + parts[1].0.len(), self.theirs);
        let immediate = bytes as u32 | (std::mem::take(&mut self.owed) as u32) << CREDIT_SHIFT;
        match self.queue.write(Write {
            parts,
            address: ring + (self.next_outgoing * SLOT_BYTES) as u64,
            key,
            immediate,
        }) {
            Ok(()) => self.in_flight.push_back((bytes, lender)),
            Err(cause) => _ = self.failure.get_or_insert(cause.to_string()),
        }
        self.next_outgoing = (self.next_outgoing + bytes.div_ceil(SLOT_BYTES)) % SLOTS;
        self.credit -= bytes.div_ceil(SLOT_BYTES);
    }

    /// An empty write. When that is complete, the path works in both directions.
    pub fn probe(&mut self) {
        self.post([(View::EMPTY, 0); 2], None);
    }

    pub fn poll(&mut self) {
        self.queue.poll(|completion| {
            self.has_news = true;
            match completion {
                Completion::Written => drop(self.in_flight.pop_front()),
                Completion::Received(immediate) => {
                    let bytes = immediate as usize % (1 << CREDIT_SHIFT);
                    self.arrived.extend((bytes > 0).then_some(bytes));
                    self.credit = SLOTS.min(self.credit + (immediate >> CREDIT_SHIFT) as usize);
                }
                Completion::Failed(cause) => _ = self.failure.get_or_insert(cause.to_string()),
            }
        });
        if self.owed >= CREDIT_BATCH && self.in_flight.len() < DEPTH && self.failure.is_none() {
            self.probe();
        }
    }

    pub fn check(&self) -> io::Result<()> {
        let name = &self.port.device.name;
        self.failure.as_ref().map_or(Ok(()), |cause| Err(io::Error::other(format!("RDMA on {name}: {cause}"))))
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn unacknowledged(&self) -> usize {
        self.in_flight.iter().map(|write| write.0).sum()
    }

    /// Whether the card may still read a caller's buffer.
    pub fn is_lending(&self) -> bool {
        self.in_flight.iter().any(|write| write.1.is_some())
    }

    /// Sends what fits of two views, as one, and returns how much.
    pub fn write(&mut self, [mut head, mut body]: [View; 2]) -> io::Result<usize> {
        if self.credit * SLOT_BYTES <= head.len() + body.len() || self.in_flight.len() >= DEPTH / 2 || self.is_lending()
        {
            self.poll();
        }
        let lender = (body.len() >= IN_PLACE_BYTES).then(|| Kept::region_for(body, self.port.device)).flatten();
        let (total, own_key) = (head.len() + body.len(), self.regions[1].local_key);
        while self.in_flight.len() < DEPTH && self.failure.is_none() {
            let room = (self.credit.min(SLOTS - self.next_outgoing) * SLOT_BYTES).min(self.largest_write);
            let first = head.clip(0, room);
            let second = body.clip(0, room - first.len());
            let len = first.len() + second.len();
            if len == 0 {
                break;
            }
            let slots = self.memory.view_mut().slice(RING_BYTES + self.next_outgoing * SLOT_BYTES, len);
            // SAFETY: the view is dead before the mapping can be.
            let slots = unsafe { ViewMut::from_raw(slots.as_mut_ptr(), len) };
            if len <= self.queue.inline_bytes() {
                self.post([(first, 0), (second, 0)], None);
            } else if let Some(region) = &lender {
                slots.copy_from(first);
                self.post([(*slots.slice(0, first.len()), own_key), (second, region.local_key)], lender.clone());
            } else {
                slots.copy_from(first);
                slots.clip(first.len(), usize::MAX).copy_from(second);
                self.post([(*slots, own_key), (View::EMPTY, 0)], None);
            }
            (head, body) = (head.clip(first.len(), usize::MAX), body.clip(second.len(), usize::MAX));
        }
        self.check().map(|()| total - head.len() - body.len())
    }

    /// Returns how much has been read. What had arrived is delivered before any failure.
    pub fn read(&mut self, target: ViewMut) -> io::Result<usize> {
        if self.arrived.is_empty() {
            self.poll();
        }
        let mut filled = 0;
        while let (Some(&bytes), true) = (self.arrived.front(), filled < target.len()) {
            let start = self.next_incoming * SLOT_BYTES;
            if start + bytes > RING_BYTES {
                return Err(io::Error::other("an RDMA write ran past its ring"));
            }
            let part = self.memory.view().slice(start, bytes).clip(self.consumed, target.len() - filled);
            target.clip(filled, usize::MAX).copy_from(part);
            (filled, self.consumed) = (filled + part.len(), self.consumed + part.len());
            if self.consumed == bytes {
                self.arrived.pop_front();
                self.next_incoming = (self.next_incoming + bytes.div_ceil(SLOT_BYTES)) % SLOTS;
                (self.consumed, self.owed) = (0, self.owed + bytes.div_ceil(SLOT_BYTES));
                if self.owed >= CREDIT_BATCH {
                    self.poll();
                }
            }
        }
        if filled > 0 { Ok(filled) } else { self.check().map(|()| 0) }
    }

    /// Adds what to sleep on. False if something has happened since the last time.
    pub fn watch(&mut self, set: &mut PollSet) -> bool {
        self.queue.arm();
        set.add_descriptor(self.queue.as_fd());
        self.poll();
        !std::mem::take(&mut self.has_news)
    }
}
