//! Slots for the packets of sends and receives.
//!
//! A packet keeps a slot only while it can move, so a send that nobody receives holds none. Each direction has its own,
//! and an incoming slot waits only for a packet that is already leaving its sender: a shortage cannot deadlock.

use super::{Copier, chunks};
use crate::engine::mailbox::DATA_PACKET;
use crate::error::Result;
use crate::sys::{View, ViewMut, heap};
use crate::transport::gpu::{Mark, StagingArea};
use crate::types::Progress;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

const OUTGOING: Range<usize> = 0..8;
const INCOMING: Range<usize> = 8..16;
/// The packets of one message that are loaded at a time.
const AHEAD: usize = 3;
const STRIDE: usize = DATA_PACKET + (4 << 10);
pub const BYTES: usize = INCOMING.end * STRIDE;

/// A mark is `None` until the copy has been queued.
#[derive(Clone, Copy)]
enum Slot {
    Free,
    Loading {
        peer: usize,
        from: View<'static>,
        mark: Option<Mark>,
    },
    Loaded {
        peer: usize,
        from: View<'static>,
    },
    Filling {
        peer: usize,
    },
    /// On its way from a rank to itself.
    Passing {
        to: ViewMut<'static>,
        mark: Mark,
    },
    Unloading {
        to: ViewMut<'static>,
        mark: Option<Mark>,
    },
}

pub struct PacketSlots {
    area: Arc<StagingArea>,
    slots: [Slot; INCOMING.end],
    /// By peer, small messages that a full link has held up.
    parked: BTreeMap<usize, Vec<u8>>,
    /// Messages that came before their receives.
    early: VecDeque<(ViewMut<'static>, Vec<u8>)>,
    /// What remains of this rank's sends to itself.
    pub to_self: VecDeque<(ViewMut<'static>, View<'static>)>,
}

/// Aligned as the packet's place in the caller's buffer is.
fn memory<'a>(area: &'a StagingArea, index: usize, packet: View) -> ViewMut<'a> {
    area.slots().slice(chunks::BYTES + index * STRIDE + packet.address() % 16, packet.len())
}

impl PacketSlots {
    pub fn new(area: Arc<StagingArea>) -> Self {
        Self { area, slots: [Slot::Free; _], parked: BTreeMap::new(), early: VecDeque::new(), to_self: VecDeque::new() }
    }

    fn free(&self, mut among: Range<usize>) -> Option<usize> {
        among.find(|&index| matches!(self.slots[index], Slot::Free))
    }

    fn holding(&self, to: usize, packet: View) -> Option<usize> {
        self.slots.iter().position(|slot| match *slot {
            Slot::Loading { peer, from, .. } | Slot::Loaded { peer, from } => {
                peer == to && from.address() == packet.address()
            }
            _ => false,
        })
    }

    /// The first packet of `rest`, once it is in host memory. It stays the same until [`Self::sent`].
    pub fn outgoing(&mut self, peer: usize, rest: View<'static>) -> Option<View<'_>> {
        if self.parked.contains_key(&peer) {
            return self.parked.get(&peer).map(|message| View::of(message));
        }
        let packets = (0..AHEAD).map(|ahead| rest.clip(ahead * DATA_PACKET, DATA_PACKET));
        for from in packets.filter(|packet| !packet.is_empty()) {
            if let (None, Some(index)) = (self.holding(peer, from), self.free(OUTGOING)) {
                self.slots[index] = Slot::Loading { peer, from, mark: None };
            }
        }
        let index = self.holding(peer, rest)?;
        let Slot::Loaded { from, .. } = self.slots[index] else { return None };
        Some(*memory(&self.area, index, from))
    }

    pub fn sent(&mut self, peer: usize, packet: View) {
        self.parked.remove(&peer);
        self.holding(peer, packet).into_iter().for_each(|index| self.slots[index] = Slot::Free);
    }

    /// Frees the slot of a loaded packet whose peer may not be reading.
    pub fn park(&mut self, peer: usize, packet: View) -> Result<()> {
        if let Some(index) = self.holding(peer, packet) {
            let mut message = heap::zeroed(packet.len())?;
            ViewMut::of(&mut message).copy_from(*memory(&self.area, index, packet));
            self.slots[index] = Slot::Free;
            self.parked.insert(peer, message);
        }
        Ok(())
    }

    fn filling(&self, from: usize) -> Option<usize> {
        self.slots.iter().position(|slot| matches!(*slot, Slot::Filling { peer } if peer == from))
    }

    /// Where the packet for `to` is received, if there is room. It stays the same until [`Self::received`].
    pub fn incoming(&mut self, peer: usize, to: ViewMut) -> Option<ViewMut<'_>> {
        let index = self.filling(peer).or_else(|| self.free(INCOMING))?;
        self.slots[index] = Slot::Filling { peer };
        Some(memory(&self.area, index, *to))
    }

    pub fn received(&mut self, peer: usize, to: ViewMut<'static>) {
        self.filling(peer).into_iter().for_each(|index| self.slots[index] = Slot::Unloading { to, mark: None });
    }

    pub fn deliver(&mut self, to: ViewMut<'static>, message: Vec<u8>) {
        self.early.push_back((to, message));
    }

    /// Queues the copies that have been asked for, and notes those that are done. Done if none is left to queue.
    pub fn pump(&mut self, copier: &mut Copier) -> Progress {
        let mut moved = copier.rings.pump() | self.take_local(copier);
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let is_done = |mark| copier.rings.has_done(mark);
            *slot = match *slot {
                Slot::Loading { peer, from, mark: None } => {
                    copier.copy(memory(&self.area, index, from), from);
                    Slot::Loading { peer, from, mark: Some(copier.rings.mark()) }
                }
                Slot::Unloading { to, mark: None } => unload(&self.area, index, to, copier),
                Slot::Passing { to, mark } if is_done(mark) => unload(&self.area, index, to, copier),
                Slot::Loading { peer, from, mark: Some(mark) } if is_done(mark) => Slot::Loaded { peer, from },
                Slot::Unloading { mark: Some(mark), .. } if is_done(mark) => Slot::Free,
                _ => continue,
            };
            moved = true;
        }
        copier.rings.pump();
        let is_passing = self.slots.iter().any(|slot| matches!(slot, Slot::Passing { .. }));
        match self.early.is_empty() && self.to_self.is_empty() && !is_passing {
            true if !moved => Progress::Done,
            _ => Progress::moved_if(moved),
        }
    }

    /// Starts a copy of what is on this rank already.
    fn take_local(&mut self, copier: &mut Copier) -> bool {
        let Some(index) = self.free(INCOMING) else { return false };
        if let Some((to, message)) = self.early.pop_front() {
            memory(&self.area, index, *to).copy_from(View::of(&message));
            self.slots[index] = Slot::Unloading { to, mark: None };
        } else if let Some((to, from)) = self.to_self.pop_front() {
            if copier.is_on_device(*to) == copier.is_on_device(from) {
                copier.copy(to, from);
                return true;
            }
            let packet = to.clip(0, DATA_PACKET);
            copier.copy(memory(&self.area, index, *packet), from.clip(0, DATA_PACKET));
            self.slots[index] = Slot::Passing { to: packet, mark: copier.rings.mark() };
            if to.len() > DATA_PACKET {
                self.to_self.push_front((to.clip(DATA_PACKET, usize::MAX), from.clip(DATA_PACKET, usize::MAX)));
            }
        } else {
            return false;
        }
        true
    }
}

fn unload(area: &StagingArea, index: usize, to: ViewMut<'static>, copier: &mut Copier) -> Slot {
    copier.copy(to, *memory(area, index, *to));
    Slot::Unloading { to, mark: Some(copier.rings.mark()) }
}
