//! The layer exchange, and gather-to-root.
//!
//! First an ordinary all-to-all, or gather, carries an outline of each payload. It bears the exchange's descriptor, so it
//! is where the ranks agree. Each receiver then takes its buffers, and each payload flows down the pair's link for
//! collectives: its table, its early parts, and its bulk parts chunk by chunk, straight to their places. A link keeps
//! order, so how far each has come says which chunks are complete. Nothing waits for the caller's body.

mod payload;
mod pool;
mod stream;

pub use payload::{RawPart, RawPayload};
pub use pool::Pool;

use super::{Collective, Collectives};
use crate::error::{Error, Result, ensure};
use crate::health::{Need, Reason, Wait};
use crate::plan::links::Deadline;
use crate::sys::socket::PollSet;
use crate::sys::{Scratch, View, ViewMut};
use crate::transport::{Fabric, Link};
use crate::types::{Descriptor, ElementType, Kind, Progress};
use payload::{Manifest, Outline};
use std::sync::Arc;
use stream::{Inflow, Outflow};

const MOST_CHUNKS: usize = 1 << 12;

/// It is reused from one exchange to the next, so that steady state allocates nothing.
pub struct Exchange {
    pub descriptor: Descriptor,
    rank: usize,
    chunks: usize,
    pool: Option<Arc<Pool>>,
    /// The caller's array of a payload for each rank. It is written once.
    output: ViewMut<'static>,
    /// This rank's outlines, and then those that it gets.
    outlines: Scratch,
    is_flowing: bool,
    outflows: Vec<Outflow>,
    inflows: Vec<Inflow>,
    /// The peers with which something has yet to flow.
    partners: Vec<usize>,
}

fn descriptor(kind: Kind, root: usize, layout: u64) -> Descriptor {
    Descriptor { kind, element: ElementType::U8, operator: None, root: root as u32, count: Outline::BYTES, layout }
}

impl Exchange {
    pub fn new(rank: usize, ranks: usize) -> Result<Self> {
        let mut outlines = Scratch::default();
        outlines.reserve(2 * ranks * Outline::BYTES)?;
        Ok(Self {
            descriptor: descriptor(Kind::Exchange, 0, 0),
            rank,
            chunks: 0,
            pool: None,
            output: ViewMut::EMPTY,
            outlines,
            is_flowing: false,
            outflows: (0..ranks).map(|_| Outflow::default()).collect(),
            inflows: (0..ranks).map(|_| Inflow::default()).collect(),
            partners: Vec::with_capacity(ranks),
        })
    }

    /// Makes it a gather to `root`, or else an exchange. `map` is the end of each chunk, in positions.
    ///
    /// # Safety
    /// The payloads must be as [`Manifest::describe`] needs them.
    #[allow(unsafe_code)]
    pub unsafe fn prepare(
        &mut self,
        root: Option<usize>,
        payload_for: impl Fn(usize) -> RawPayload,
        map: &[usize],
        pool: Option<Arc<Pool>>,
        output: ViewMut<'static>,
    ) -> Result<()> {
        ensure!(
            map.len() <= MOST_CHUNKS,
            InvalidArgument,
            "the map has {} chunks, and may have {MOST_CHUNKS}",
            map.len()
        );
        ensure!(map.is_sorted(), InvalidArgument, "the positions of the chunk map must never fall");
        for (peer, outflow) in self.outflows.iter_mut().enumerate() {
            // SAFETY: the conditions are ours.
            let described = unsafe { outflow.restart(payload_for(peer), map.len()) };
            described.map_err(|refusal| refusal.within(format_args!("the payload for rank {peer}")))?;
        }
        let keeps_own = root.is_none() && self.outflows[self.rank].manifest.is_present;
        ensure!(!keeps_own, InvalidArgument, "a rank gives no payload to itself; set its parts to NULL");
        let layout = Descriptor::chunk_layout(map);
        self.descriptor =
            root.map_or(descriptor(Kind::Exchange, 0, layout), |root| descriptor(Kind::GatherParts, root, 0));
        (self.chunks, self.pool, self.output, self.is_flowing) = (map.len(), pool, output, false);
        for (peer, outflow) in self.outflows.iter().enumerate() {
            Outline::encode(outflow.manifest.outline(), self.outline(peer));
        }
        Ok(())
    }

    fn outline(&self, index: usize) -> ViewMut<'_> {
        self.outlines.view().slice(index * Outline::BYTES, Outline::BYTES)
    }

    fn receives(&self) -> bool {
        self.descriptor.kind == Kind::Exchange || self.descriptor.root as usize == self.rank
    }

    /// The collective that carries the outlines, until that is complete.
    pub fn opening(&self) -> Option<Collective<'_>> {
        let (len, root) = (self.inflows.len() * Outline::BYTES, self.descriptor.root as usize);
        let (kind, send) = match self.descriptor.kind {
            Kind::Exchange => (Kind::AlltoAll, self.outlines.view().slice(0, len)),
            _ => (Kind::Gather, self.outline(root)),
        };
        let recv = if self.receives() { self.outlines.view().slice(len, len) } else { ViewMut::EMPTY };
        let (descriptor, whole) = (descriptor(kind, root, 0), Some(&self.descriptor));
        (!self.is_flowing).then_some(Collective {
            descriptor,
            send: *send,
            recv,
            kernel: None,
            scalar: None,
            layout: None,
            whole,
        })
    }

    fn start_flows(&mut self) -> Result<()> {
        let ranks = self.inflows.len();
        for peer in 0..ranks {
            let outline = self.receives().then(|| Outline::decode(*self.outline(ranks + peer), self.chunks, peer));
            self.inflows[peer].restart(outline.transpose()?.flatten(), self.pool.as_deref())?;
        }
        self.inflows[self.rank].take_own(&mut self.outflows[self.rank], self.rank)?;
        self.partners.clear();
        // From the next rank round, so that they do not all start on the same peer.
        self.partners.extend((1..ranks).map(|step| (self.rank + step) % ranks));
        self.is_flowing = true;
        Ok(())
    }

    pub fn advance(&mut self, collectives: &mut Collectives, fabric: &Fabric) -> Result<Progress> {
        let mut moved = false;
        if let Some(call) = self.opening() {
            match collectives.advance(&call)? {
                Progress::Done => (self.start_flows()?, moved = true).1,
                progress => return Ok(progress),
            }
        }
        let (tag, mut kept) = (collectives.history(), 0);
        for index in 0..self.partners.len() {
            let peer = self.partners[index];
            let (outflow, inflow) = (&mut self.outflows[peer], &mut self.inflows[peer]);
            if !(outflow.is_over() && inflow.is_over()) {
                let link = collectives.link(fabric, peer)?;
                let before = link.activity();
                outflow.advance(link, tag, self.chunks)?;
                inflow.advance(link, tag, self.chunks, peer)?;
                moved |= link.activity() != before;
            }
            if !(outflow.is_over() && inflow.is_over()) {
                (self.partners[kept], kept) = (peer, kept + 1);
            }
        }
        self.partners.truncate(kept);
        Ok(if kept == 0 { Progress::Done } else { Progress::moved_if(moved) })
    }

    /// The chunks that have come from all partners. `None` until the early parts have.
    pub fn chunks_arrived(&self) -> Option<usize> {
        let stages = self.partners.iter().map(|&peer| self.inflows[peer].stages()).fold(self.chunks + 1, usize::min);
        stages.checked_sub(1).filter(|_| self.is_flowing)
    }

    /// Gives the caller its payloads, once the early parts have arrived.
    pub fn hand_over(&mut self) {
        let output = std::mem::replace(&mut self.output, ViewMut::EMPTY);
        for (peer, inflow) in self.inflows.iter().enumerate().filter(|_| !output.is_empty()) {
            if let (Some((buffer, outline)), Some(pool)) = (&inflow.place, &self.pool) {
                pool.lend(buffer);
                output.set_word(2 * peer, buffer.view().address() as u64);
                output.set_word(2 * peer + 1, outline.parts as u64);
            }
        }
    }

    /// Lets go of the buffers, and of the views into them.
    pub fn retire(&mut self) {
        for inflow in &mut self.inflows {
            inflow.manifest.clear();
            inflow.place = None;
        }
        self.pool = None;
    }

    fn links<'a>(&'a self, collectives: &'a Collectives) -> impl Iterator<Item = (usize, &'a dyn Link)> {
        let partners = self.partners.iter().filter(|_| self.is_flowing);
        partners.filter_map(|&peer| Some((peer, collectives.open_link(peer)?)))
    }

    pub fn watch(&self, collectives: &Collectives, set: &mut PollSet) {
        self.links(collectives).for_each(|(peer, link)| link.watch(set, !self.inflows[peer].is_over()));
    }

    /// Adds what the flows wait for, and returns a departure that dooms them unless the next poll makes progress.
    #[cold]
    pub fn describe_wait(&self, collectives: &Collectives, wait: &mut Wait) -> Option<Error> {
        // The outlines were the first hop.
        let deadline = Deadline::new(2, wait.budget_nanos);
        wait.needs.extend(self.links(collectives).map(|(peer, link)| Need {
            peer,
            reason: Reason::Task,
            standing: link.standing(!self.inflows[peer].is_over()),
            deadline,
        }));
        self.links(collectives).find_map(|(_, link)| link.loss())
    }

    /// With each part's peer and number.
    pub fn sent_parts(&self) -> impl Iterator<Item = (usize, usize, View<'static>)> {
        numbered_parts(self.outflows.iter().map(|outflow| &outflow.manifest))
    }

    /// The views are valid until [`Self::retire`].
    pub fn received_parts(&self) -> impl Iterator<Item = (usize, usize, View<'static>)> {
        numbered_parts(self.inflows.iter().map(|inflow| &inflow.manifest))
    }
}

fn numbered_parts<'a>(all: impl Iterator<Item = &'a Manifest>) -> impl Iterator<Item = (usize, usize, View<'static>)> {
    all.enumerate()
        .flat_map(|(peer, it)| it.parts.iter().enumerate().map(move |(number, part)| (peer, number, *part.0)))
}
