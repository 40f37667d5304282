//! One exchange or gather on one rank, from the summaries to the last chunk.

use super::incoming::IncomingPayload;
use super::layout::PayloadSummary;
use super::outgoing::OutgoingPayload;
use super::pool::Pool;
use super::raw::RawPayload;
use crate::backend::collective::Origin;
use crate::backend::{Collective, Collectives};
use crate::counters::LiveCounters;
use crate::error::{Error, Result, ensure};
use crate::health::{AwaitedPeer, Fabric, WaitDescription};
use crate::schedule::links::HopTimeout;
use crate::sys::socket::PollSet;
use crate::sys::{Scratch, View, ViewMut};
use crate::transport::Link;
use crate::types::{CollectiveKind, Descriptor, ElementType, Progress};
use std::sync::Arc;

const MAX_CHUNKS: usize = 1 << 12;
const SUMMARY_BYTES: usize = PayloadSummary::ENCODED_BYTES;
/// A payload is the second hop of the call, because it follows the summaries.
const PAYLOAD_HOP_DEPTH: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The collective that carries the summaries is not complete.
    Summaries,
    Payloads,
}

/// The state of an exchange or a gather. It is reused from one call to the next, so that steady state allocates
/// nothing.
pub struct Exchange {
    /// What the ranks must agree on.
    pub descriptor: Descriptor,
    rank: usize,
    /// The number of chunks in the chunk map.
    chunks: usize,
    phase: Phase,
    /// A rank that only sends has no pool.
    pool: Option<Arc<Pool>>,
    /// The caller's array with a [`RawPayload`] for each rank, until it has been filled in. Only the unsafe
    /// [`Self::prepare`] sets it.
    output: ViewMut<'static>,
    /// Holds this rank's summary for each rank, followed by each rank's summary for this one.
    summaries: Scratch,
    outgoing: Vec<OutgoingPayload>,
    incoming: Vec<IncomingPayload>,
    /// The peers to which or from which some of a payload has yet to go.
    active_peers: Vec<usize>,
}

/// Describes a call whose blocks are summaries.
fn summary_descriptor(kind: CollectiveKind, root: usize, layout_hash: u64) -> Descriptor {
    Descriptor { root: root as u32, layout_hash, ..Descriptor::new(kind, ElementType::U8, SUMMARY_BYTES) }
}

impl Exchange {
    pub fn new(rank: usize, ranks: usize) -> Result<Self> {
        let mut summaries = Scratch::default();
        summaries.reserve(2 * ranks * SUMMARY_BYTES)?;
        Ok(Self {
            descriptor: summary_descriptor(CollectiveKind::Exchange, 0, 0),
            rank,
            chunks: 0,
            phase: Phase::Summaries,
            pool: None,
            output: ViewMut::EMPTY,
            summaries,
            outgoing: (0..ranks).map(|_| OutgoingPayload::default()).collect(),
            incoming: (0..ranks).map(|_| IncomingPayload::default()).collect(),
            active_peers: Vec::with_capacity(ranks),
        })
    }

    /// Checks a call and gets ready to run it: a gather to `root` if one is given, and otherwise an exchange.
    ///
    /// `map` has the position at which each chunk ends. A rank that receives must give a `pool`, and as `output` the
    /// array for the received payloads.
    ///
    /// # Safety
    /// Each pointer in the payloads must be NULL or valid. The parts' data and `output` must stay valid until
    /// [`Self::release_memory`] is called or the exchange is dropped, even if this fails.
    #[allow(unsafe_code)]
    pub unsafe fn prepare(
        &mut self,
        root: Option<usize>,
        payload_for: impl Fn(usize) -> RawPayload,
        map: &[usize],
        pool: Option<Arc<Pool>>,
        output: ViewMut<'static>,
    ) -> Result<()> {
        let chunks = map.len();
        ensure!(chunks <= MAX_CHUNKS, InvalidArgument, "the map has {chunks} chunks, and may have {MAX_CHUNKS}");
        ensure!(map.is_sorted(), InvalidArgument, "the positions of the chunk map must never fall");
        for (peer, outgoing) in self.outgoing.iter_mut().enumerate() {
            // SAFETY: the pointers are valid by this function's conditions, and `release_memory` clears the payload.
            let started = unsafe { outgoing.start(payload_for(peer), chunks) };
            started.map_err(|refusal| refusal.with_context(format_args!("the payload for rank {peer}")))?;
        }
        ensure!(
            root.is_some() || self.outgoing[self.rank].summary().is_none(),
            InvalidArgument,
            "a rank gives no payload to itself; set its parts to NULL"
        );

        self.descriptor = match root {
            Some(root) => summary_descriptor(CollectiveKind::GatherParts, root, 0),
            None => summary_descriptor(CollectiveKind::Exchange, 0, Descriptor::hash_of_chunk_map(map)),
        };
        self.chunks = chunks;
        self.phase = Phase::Summaries;
        self.pool = pool;
        self.output = output;
        for (peer, outgoing) in self.outgoing.iter().enumerate() {
            PayloadSummary::encode(outgoing.summary(), summary_at(self.sent_summaries(), peer));
        }
        Ok(())
    }

    /// The collective that carries the summaries, or `None` once that is complete.
    pub fn summary_collective(&self) -> Option<Collective<'_>> {
        if self.phase != Phase::Summaries {
            return None;
        }
        let root = self.descriptor.root as usize;
        let (kind, send) = match self.descriptor.kind {
            CollectiveKind::Exchange => (CollectiveKind::AlltoAll, self.sent_summaries()),
            _ => (CollectiveKind::Gather, summary_at(self.sent_summaries(), root)),
        };
        let recv = if self.receives() { self.received_summaries() } else { ViewMut::EMPTY };
        let collective = Collective::without_reduction(summary_descriptor(kind, root, 0), *send, recv);
        Some(Collective { origin: Origin::Exchange(&self.descriptor), ..collective })
    }

    /// Moves the summaries, and then the payloads, as far as they go without waiting.
    pub fn advance(&mut self, collectives: &mut Collectives, fabric: &Fabric) -> Result<Progress> {
        let mut has_moved = false;
        if let Some(call) = self.summary_collective() {
            let progress = collectives.advance(&call)?;
            if progress != Progress::Done {
                return Ok(progress);
            }
            self.start_payloads()?;
            has_moved = true;
        }
        let history_hash = collectives.history_hash();
        for &peer in &self.active_peers {
            let link = collectives.get_or_open_link(fabric, peer)?;
            let progress_before = link.progress_count();
            self.outgoing[peer].advance(link, history_hash, self.chunks)?;
            self.incoming[peer].advance(link, history_hash, self.chunks, peer)?;
            has_moved |= link.progress_count() != progress_before;
        }
        self.drop_finished_peers();
        Ok(if self.active_peers.is_empty() { Progress::Done } else { Progress::moved_if(has_moved) })
    }

    /// The number of chunks that have arrived from all peers, or `None` if some early part has yet to arrive.
    pub fn chunks_arrived(&self) -> Option<usize> {
        if self.phase != Phase::Payloads {
            return None;
        }
        let stages = self.active_peers.iter().map(|&peer| self.incoming[peer].complete_stages(self.chunks));
        match stages.min() {
            Some(stages) => stages.checked_sub(1),
            None => Some(self.chunks),
        }
    }

    /// Fills in the caller's array of received payloads. The early parts must have arrived. Later calls do nothing.
    pub fn fill_output(&mut self) {
        if let Some(pool) = &self.pool
            && !self.output.is_empty()
        {
            for (peer, incoming) in self.incoming.iter().enumerate() {
                if let Some(payload) = incoming.give_to_caller(pool) {
                    payload.write_to(self.output, peer);
                }
            }
        }
        self.output = ViewMut::EMPTY;
    }

    /// Lets go of the caller's memory and of the pool's buffers.
    pub fn release_memory(&mut self) {
        for outgoing in &mut self.outgoing {
            outgoing.clear();
        }
        for incoming in &mut self.incoming {
            incoming.clear();
        }
        self.output = ViewMut::EMPTY;
        self.pool = None;
    }

    /// Adds the descriptors whose readiness would let a payload go on.
    pub fn add_to_poll_set(&self, collectives: &Collectives, set: &mut PollSet) {
        for (peer, link) in self.active_links(collectives) {
            link.add_to_poll_set(set, !self.incoming[peer].is_finished());
        }
    }

    /// Adds to `wait` the peers that the payloads wait for. Returns the error of one that has exited, if one has. That
    /// error counts only if the next poll makes no progress.
    #[cold]
    pub fn describe_wait(&self, collectives: &Collectives, wait: &mut WaitDescription) -> Option<Error> {
        let hop_timeout = HopTimeout::new(PAYLOAD_HOP_DEPTH, wait.hop_budget_nanos);
        for (peer, link) in self.active_links(collectives) {
            let link_status = link.link_status(!self.incoming[peer].is_finished());
            wait.add_collective_peer(peer, link_status, hop_timeout);
        }
        self.active_links(collectives).find_map(|(_, link)| link.peer_error())
    }

    /// Adds the peers whose payloads are unfinished. They have all arrived, since their summaries have.
    pub fn list_awaited(&self, collectives: &Collectives, awaited: &mut Vec<AwaitedPeer>) {
        awaited.extend(self.active_links(collectives).map(|(peer, _)| AwaitedPeer { peer, has_arrived: true }));
    }

    /// Each part that this rank sends, as its receiver, its index in the payload, and its data.
    pub fn sent_parts(&self) -> impl Iterator<Item = (usize, usize, View<'_>)> {
        self.outgoing.iter().enumerate().flat_map(|(peer, payload)| label_parts(peer, payload.parts()))
    }

    /// Each part that this rank receives, as its sender, its index in the payload, and its data.
    pub fn received_parts(&self) -> impl Iterator<Item = (usize, usize, View<'_>)> {
        self.incoming.iter().enumerate().flat_map(|(peer, payload)| label_parts(peer, payload.parts()))
    }

    /// Adds an exchange that is complete to the counters.
    pub fn count_in(&self, counters: LiveCounters) {
        let mut sent = 0;
        let mut received = 0;
        for (peer, _, data) in self.sent_parts().filter(|&(peer, ..)| peer != self.rank) {
            sent += data.len();
            counters.count_collective_bytes_sent(peer, data.len());
        }
        for (peer, _, data) in self.received_parts().filter(|&(peer, ..)| peer != self.rank) {
            received += data.len();
            counters.count_collective_bytes_received(peer, data.len());
        }
        counters.count_collective(sent.max(received));
    }

    fn ranks(&self) -> usize {
        self.incoming.len()
    }

    /// In a gather, only the root receives.
    fn receives(&self) -> bool {
        self.descriptor.kind == CollectiveKind::Exchange || self.descriptor.root as usize == self.rank
    }

    fn sent_summaries(&self) -> ViewMut<'_> {
        self.summaries.view().slice(0, self.ranks() * SUMMARY_BYTES)
    }

    fn received_summaries(&self) -> ViewMut<'_> {
        let len = self.ranks() * SUMMARY_BYTES;
        self.summaries.view().slice(len, len)
    }

    /// Takes a buffer for each payload that the summaries announce.
    fn start_payloads(&mut self) -> Result<()> {
        let ranks = self.ranks();
        for peer in 0..ranks {
            self.incoming[peer].clear();
            if self.receives()
                && let Some(summary) =
                    PayloadSummary::decode(*summary_at(self.received_summaries(), peer), self.chunks, peer)?
                && let Some(pool) = &self.pool
            {
                self.incoming[peer].start(summary, pool)?;
            }
        }
        self.incoming[self.rank].copy_own_payload(&self.outgoing[self.rank], self.rank)?;
        // Each rank starts with the rank after it, so that not all start on the same peer.
        self.active_peers.clear();
        self.active_peers.extend((1..ranks).map(|distance| (self.rank + distance) % ranks));
        self.drop_finished_peers();
        self.phase = Phase::Payloads;
        Ok(())
    }

    fn drop_finished_peers(&mut self) {
        self.active_peers.retain(|&peer| !(self.outgoing[peer].is_finished() && self.incoming[peer].is_finished()));
    }

    /// The links on which payloads are under way, each with its peer.
    fn active_links<'a>(&'a self, collectives: &'a Collectives) -> impl Iterator<Item = (usize, &'a dyn Link)> {
        let peers = if self.phase == Phase::Payloads { &self.active_peers[..] } else { &[] };
        peers.iter().filter_map(|&peer| Some((peer, collectives.link_if_open(peer)?)))
    }
}

/// One rank's summary in an array of encoded summaries.
fn summary_at(summaries: ViewMut, rank: usize) -> ViewMut {
    summaries.slice(rank * SUMMARY_BYTES, SUMMARY_BYTES)
}

fn label_parts<'a>(
    peer: usize,
    parts: impl Iterator<Item = View<'a>>,
) -> impl Iterator<Item = (usize, usize, View<'a>)> {
    parts.enumerate().map(move |(index, data)| (peer, index, data))
}
