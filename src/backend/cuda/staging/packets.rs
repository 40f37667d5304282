//! Carries the packets of sends and receives, and a rank's copies to itself, through slots in host memory.
//!
//! A packet keeps a slot only while it can move, so a send that nobody receives holds none. Each direction has its own
//! slots, and an incoming slot waits only for a packet that is already leaving its sender. So a shortage of slots
//! cannot deadlock.
//!
//! The point-to-point engine only asks for copies. [`PacketSlots::progress`] gives them to the kernel.
#![allow(unsafe_code)]

use super::copier::Copier;
use super::slots::{PACKET_SLOTS, packet_slot};
use crate::backend::cuda::commands::{StagingArea, SyncPoint};
use crate::backend::p2p::{DATA_PACKET_BYTES, PacketStaging};
use crate::error::Result;
use crate::sys::{View, ViewMut, heap};
use crate::types::FastMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

const OUTGOING_SLOTS: Range<usize> = 0..PACKET_SLOTS / 2;
const INCOMING_SLOTS: Range<usize> = PACKET_SLOTS / 2..PACKET_SLOTS;
/// At most this many packets of one message are loaded at a time.
const PACKETS_AHEAD: usize = 3;

/// What a slot is doing. `from` and `to` are a packet's place in the caller's buffer.
///
/// - An outgoing packet goes through `ToLoad`, `Loading` and `Loaded`.
/// - An incoming packet goes through `Receiving`, `ToUnload` and `Unloading`.
/// - A packet of a local copy goes through `LoadingLocally` and `Unloading`.
#[derive(Clone, Copy)]
enum Slot {
    Free,
    ToLoad { peer: usize, from: View<'static> },
    Loading { peer: usize, from: View<'static>, done: SyncPoint },
    Loaded { peer: usize, from: View<'static> },
    Receiving { peer: usize },
    LoadingLocally { to: ViewMut<'static>, done: SyncPoint },
    ToUnload { to: ViewMut<'static> },
    Unloading { done: SyncPoint },
}

/// A message that came before its receive, and has since been matched.
struct UnexpectedMessage {
    to: ViewMut<'static>,
    bytes: Vec<u8>,
}

/// What remains of a copy within the rank.
struct PendingCopy {
    to: ViewMut<'static>,
    from: View<'static>,
}

pub struct PacketSlots {
    area: Arc<StagingArea>,
    slots: [Slot; PACKET_SLOTS],
    /// For each peer, the small message that a full link has held up. It has given up its slot.
    held_up_messages: FastMap<usize, Vec<u8>>,
    /// These messages and the local copies below wait for a free incoming slot.
    unexpected_messages: VecDeque<UnexpectedMessage>,
    local_copies: VecDeque<PendingCopy>,
}

impl PacketSlots {
    pub fn new(area: Arc<StagingArea>) -> Self {
        Self {
            area,
            slots: [Slot::Free; PACKET_SLOTS],
            held_up_messages: FastMap::default(),
            unexpected_messages: VecDeque::new(),
            local_copies: VecDeque::new(),
        }
    }

    /// Queues the copies that have been asked for, and notes those that are done. Returns whether anything moved.
    pub fn progress(&mut self, copier: &mut Copier) -> bool {
        let mut moved = copier.rings.progress();
        moved |= self.start_local_work(copier);
        for index in 0..PACKET_SLOTS {
            if let Some(next) = self.advance_slot(index, copier) {
                self.slots[index] = next;
                moved = true;
            }
        }
        copier.rings.progress();
        moved
    }

    /// Returns whether a copy to a caller's buffer has yet to be given to the kernel.
    pub fn has_unqueued_copies(&self) -> bool {
        !self.unexpected_messages.is_empty()
            || !self.local_copies.is_empty()
            || self.slots.iter().any(|slot| matches!(slot, Slot::LoadingLocally { .. } | Slot::ToUnload { .. }))
    }

    /// Returns the slot's next state, if it can take a step.
    fn advance_slot(&self, index: usize, copier: &mut Copier) -> Option<Slot> {
        match self.slots[index] {
            Slot::ToLoad { peer, from } => {
                copier.copy(packet_slot(&self.area, index, from), from);
                Some(Slot::Loading { peer, from, done: copier.rings.sync_point() })
            }
            Slot::Loading { peer, from, done } if copier.rings.has_reached(done) => Some(Slot::Loaded { peer, from }),
            Slot::LoadingLocally { to, done } if copier.rings.has_reached(done) => Some(self.unload(index, to, copier)),
            Slot::ToUnload { to } => Some(self.unload(index, to, copier)),
            Slot::Unloading { done } if copier.rings.has_reached(done) => Some(Slot::Free),
            _ => None,
        }
    }

    fn unload(&self, index: usize, to: ViewMut, copier: &mut Copier) -> Slot {
        copier.copy(to, *packet_slot(&self.area, index, *to));
        Slot::Unloading { done: copier.rings.sync_point() }
    }

    /// Starts on one unexpected message or local copy, and returns whether it has.
    fn start_local_work(&mut self, copier: &mut Copier) -> bool {
        let Some(index) = self.free_slot(INCOMING_SLOTS) else { return false };
        if let Some(UnexpectedMessage { to, bytes }) = self.unexpected_messages.pop_front() {
            packet_slot(&self.area, index, *to).copy_from(View::of(&bytes));
            self.slots[index] = Slot::ToUnload { to };
            return true;
        }
        let Some(copy) = self.local_copies.pop_front() else { return false };
        if copier.is_on_device(*copy.to) == copier.is_on_device(copy.from) {
            copier.copy(copy.to, copy.from);
        } else {
            self.load_first_packet(copy, index, copier);
        }
        true
    }

    /// Takes one packet of a copy between the GPU and the host, which must go through a slot, and puts the rest back.
    fn load_first_packet(&mut self, PendingCopy { to, from }: PendingCopy, index: usize, copier: &mut Copier) {
        let packet = to.clip(0, DATA_PACKET_BYTES);
        copier.copy(packet_slot(&self.area, index, *packet), from.clip(0, DATA_PACKET_BYTES));
        self.slots[index] = Slot::LoadingLocally { to: packet, done: copier.rings.sync_point() };
        if to.len() > DATA_PACKET_BYTES {
            self.local_copies.push_front(PendingCopy {
                to: to.clip(DATA_PACKET_BYTES, usize::MAX),
                from: from.clip(DATA_PACKET_BYTES, usize::MAX),
            });
        }
    }

    fn free_slot(&self, mut among: Range<usize>) -> Option<usize> {
        among.find(|&index| matches!(self.slots[index], Slot::Free))
    }

    /// Returns the slot that has the packet for `receiver` that starts where `packet` does.
    fn outgoing_slot(&self, receiver: usize, packet: View) -> Option<usize> {
        self.slots.iter().position(|slot| match *slot {
            Slot::ToLoad { peer, from } | Slot::Loading { peer, from, .. } | Slot::Loaded { peer, from } => {
                peer == receiver && from.address() == packet.address()
            }
            _ => false,
        })
    }

    fn receiving_slot(&self, sender: usize) -> Option<usize> {
        self.slots.iter().position(|slot| matches!(*slot, Slot::Receiving { peer } if peer == sender))
    }
}

impl PacketStaging for PacketSlots {
    unsafe fn outgoing(&mut self, peer: usize, rest: View) -> Option<View<'_>> {
        // SAFETY: the caller keeps the buffer valid for as long as a slot refers to it.
        let rest = unsafe { View::from_raw(rest.as_ptr(), rest.len()) };
        if self.held_up_messages.contains_key(&peer) {
            return Some(View::of(&self.held_up_messages[&peer]));
        }
        for ahead in 0..PACKETS_AHEAD {
            let packet = rest.clip(ahead * DATA_PACKET_BYTES, DATA_PACKET_BYTES);
            if !packet.is_empty()
                && self.outgoing_slot(peer, packet).is_none()
                && let Some(index) = self.free_slot(OUTGOING_SLOTS)
            {
                self.slots[index] = Slot::ToLoad { peer, from: packet };
            }
        }
        let index = self.outgoing_slot(peer, rest)?;
        let Slot::Loaded { from, .. } = self.slots[index] else { return None };
        Some(*packet_slot(&self.area, index, from))
    }

    fn sent(&mut self, peer: usize, packet: View) {
        self.held_up_messages.remove(&peer);
        if let Some(index) = self.outgoing_slot(peer, packet) {
            self.slots[index] = Slot::Free;
        }
    }

    fn move_to_heap(&mut self, peer: usize, packet: View) -> Result<()> {
        let Some(index) = self.outgoing_slot(peer, packet) else { return Ok(()) };
        let mut message = heap::zeroed(packet.len())?;
        ViewMut::of(&mut message).copy_from(*packet_slot(&self.area, index, packet));
        self.slots[index] = Slot::Free;
        self.held_up_messages.insert(peer, message);
        Ok(())
    }

    fn incoming(&mut self, peer: usize, to: ViewMut) -> Option<ViewMut<'_>> {
        let index = self.receiving_slot(peer).or_else(|| self.free_slot(INCOMING_SLOTS))?;
        self.slots[index] = Slot::Receiving { peer };
        Some(packet_slot(&self.area, index, *to))
    }

    unsafe fn received(&mut self, peer: usize, to: ViewMut) {
        // SAFETY: the caller keeps the buffer valid for as long as a slot refers to it.
        let to = unsafe { ViewMut::from_raw(to.as_mut_ptr(), to.len()) };
        if let Some(index) = self.receiving_slot(peer) {
            self.slots[index] = Slot::ToUnload { to };
        }
    }

    unsafe fn deliver(&mut self, to: ViewMut, message: Vec<u8>) {
        // SAFETY: the caller keeps the buffer valid until the message has been delivered.
        let to = unsafe { ViewMut::from_raw(to.as_mut_ptr(), to.len()) };
        self.unexpected_messages.push_back(UnexpectedMessage { to, bytes: message });
    }

    unsafe fn copy(&mut self, to: ViewMut, from: View) {
        // SAFETY: the caller keeps both buffers valid until the copy has been delivered.
        let copy = unsafe {
            PendingCopy {
                to: ViewMut::from_raw(to.as_mut_ptr(), to.len()),
                from: View::from_raw(from.as_ptr(), from.len()),
            }
        };
        self.local_copies.push_back(copy);
    }
}
