//! Lets a rank read its peers' `gxclHostAlloc` buffers directly.
//!
//! In its first step header, a rank *offers* each buffer of the call that lies in its arena, and its peers map what is
//! offered. That changes only where a reader finds a writer's bytes, never the algorithm, so each rank decides for
//! itself and any mix of buffers works. A rank offers buffers only once every peer has shown that it can open the
//! rank's arena. Until then, and where `/proc` is closed to the peers, its data goes through the data buffers.

use super::arena::{self, ArenaBuffer};
use super::segment::Segment;
use crate::error::{Error, Result};
use crate::sys::{Access, Mapping, MemoryFile, View, ViewMut};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

/// When this many mappings are cached, all are dropped, and made again on demand.
const MAX_CACHED_REGIONS: usize = 1024;

/// Says which of a call's two buffers is meant.
#[derive(Clone, Copy)]
pub enum BufferRole {
    Input,
    Output,
}

/// Where an offered buffer lies in its owner's arena. The payload of a step header has one offer for each role.
#[derive(Default)]
struct Offer {
    region_offset: u64,
    /// It is 0 if the buffer is not offered.
    region_bytes: usize,
    offset_in_region: usize,
}

impl Offer {
    const WORDS: usize = 3;

    fn write(&self, payload: ViewMut, role: BufferRole) {
        let first_word = role as usize * Self::WORDS;
        payload.set_word(first_word, self.region_offset);
        payload.set_word(first_word + 1, self.region_bytes as u64);
        payload.set_word(first_word + 2, self.offset_in_region as u64);
    }

    fn read(payload: View, role: BufferRole) -> Option<Self> {
        let first_word = role as usize * Self::WORDS;
        let offer = Self {
            region_offset: payload.word(first_word),
            region_bytes: payload.word(first_word + 1) as usize,
            offset_in_region: payload.word(first_word + 2) as usize,
        };
        (offer.region_bytes > 0).then_some(offer)
    }
}

/// Writes to the payload of this rank's step header whether peers may read `buffer` directly, and returns that.
pub fn offer_buffer(segment: &Segment, payload: ViewMut, role: BufferRole, buffer: View) -> bool {
    if let Some(ArenaBuffer { arena_location, region_offset, region_bytes, offset_in_region }) = arena::locate(buffer) {
        let own_arena = &segment.own_slot().arena;
        own_arena.publish(arena_location);
        if own_arena.readers.load(Relaxed) as usize == segment.ranks() - 1 {
            Offer { region_offset, region_bytes, offset_in_region }.write(payload, role);
            return true;
        }
    }
    Offer::default().write(payload, role);
    false
}

fn open_arena(segment: &Segment, peer: usize) -> Result<MemoryFile> {
    MemoryFile::open_located(segment.rank_slot(peer).arena.location(), &segment.file)
}

#[derive(Clone)]
struct MappedBuffer {
    region: Arc<Mapping>,
    offset_in_region: usize,
}

#[derive(Clone, Default)]
struct Peer {
    /// True once this rank has tried to open the peer's arena.
    is_probed: bool,
    /// What the peer offers in the current call, indexed by [`BufferRole`].
    buffers: [Option<MappedBuffer>; 2],
}

/// Identifies a region of a peer's arena.
#[derive(PartialEq, Eq, Hash)]
struct RegionId {
    peer: usize,
    offset: u64,
}

/// This rank's mappings of its peers' buffers.
pub struct PeerMappings {
    peers: Vec<Peer>,
    /// Mappings are kept from call to call, because programs reuse their buffers.
    cached_regions: HashMap<RegionId, Arc<Mapping>>,
    /// True if any peer offers a buffer in the current call.
    has_buffers: bool,
}

impl PeerMappings {
    pub fn new(ranks: usize) -> Self {
        Self { peers: vec![Peer::default(); ranks], cached_regions: HashMap::new(), has_buffers: false }
    }

    /// Tries once to open each arena that a peer has published, and tells the peer if that works.
    pub fn probe_arenas(&mut self, segment: &Segment) {
        for peer in segment.peers() {
            let arena = &segment.rank_slot(peer).arena;
            if !self.peers[peer].is_probed && arena.is_published() {
                self.peers[peer].is_probed = true;
                if open_arena(segment, peer).is_ok() {
                    arena.readers.fetch_add(1, Relaxed);
                }
            }
        }
    }

    /// Maps the buffers that `peer` offers in `payload`, which is that of its first step header in the call.
    pub fn map_offered_buffers(&mut self, segment: &Segment, peer: usize, payload: View) -> Result<()> {
        for role in [BufferRole::Input, BufferRole::Output] {
            if let Some(offer) = Offer::read(payload, role) {
                let region = self.map_region(segment, peer, &offer)?;
                let buffer = MappedBuffer { region, offset_in_region: offer.offset_in_region };
                self.peers[peer].buffers[role as usize] = Some(buffer);
                self.has_buffers = true;
            }
        }
        Ok(())
    }

    fn map_region(&mut self, segment: &Segment, peer: usize, offer: &Offer) -> Result<Arc<Mapping>> {
        let id = RegionId { peer, offset: offer.region_offset };
        if let Some(region) = self.cached_regions.get(&id) {
            return Ok(region.clone());
        }
        let mapping = open_arena(segment, peer)?.map(offer.region_offset, offer.region_bytes, Access::Read)?;
        let region = Arc::new(mapping.hide_from_children());
        if self.cached_regions.len() >= MAX_CACHED_REGIONS {
            self.cached_regions.clear();
        }
        self.cached_regions.insert(id, region.clone());
        Ok(region)
    }

    /// The buffer that `peer` offers in the current call, if it does. The view runs on to the end of the buffer's
    /// region.
    #[inline]
    pub fn buffer(&self, peer: usize, role: BufferRole) -> Option<View<'_>> {
        if !self.has_buffers {
            return None;
        }
        let buffer = self.peers[peer].buffers[role as usize].as_ref()?;
        Some(buffer.region.view().clip(buffer.offset_in_region, usize::MAX))
    }

    /// Checks that what has just been read directly is valid. A peer that has left the call may have reused its buffer.
    #[inline]
    pub fn check_owners_present(
        &self,
        segment: &Segment,
        exit_error_of: impl Fn(usize) -> Option<Error>,
    ) -> Result<()> {
        if !self.has_buffers {
            return Ok(());
        }
        // The reads of the buffers must come before those of their owners' status.
        fence(Acquire);
        for peer in segment.peers() {
            let is_mapped = self.peers[peer].buffers.iter().any(Option::is_some);
            if is_mapped && let Some(exit_error) = exit_error_of(peer) {
                return Err(exit_error);
            }
        }
        Ok(())
    }

    /// Forgets the offers of the call that has ended. Their regions stay cached.
    #[inline]
    pub fn end_call(&mut self) {
        if self.has_buffers {
            self.has_buffers = false;
            for peer in &mut self.peers {
                peer.buffers = [None, None];
            }
        }
    }
}
