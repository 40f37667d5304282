//! Calls on memory that the engines cannot touch.
//!
//! Where any rank has a GPU, all ranks cut each collective into the same chunks, and run each chunk as a collective of
//! its own on slots in host memory. A chunk is loaded, and the one before unloaded, while the ranks work on another.
//! Every chunk bears the descriptor of the whole call, so ranks agree on that. Sends and receives keep their protocol,
//! and pass through slots packet by packet.

mod chunks;
mod copier;
mod packets;
pub mod peer;

pub use copier::Copier;
pub use packets::PacketSlots;

use super::{Collective, Collectives, Mailbox, Scalar};
use crate::config::Limits;
use crate::error::{Error, Result, Subject, counts_differ, error, name_ranks};
use crate::health::{Need, Reason, Stopwatch, Wait};
use crate::plan::links::Deadline;
use crate::reduce::Kernels;
use crate::sys::{View, ViewMut};
use crate::transport::gpu::{Mark, StagingArea};
use crate::transport::{Fabric, Standing};
use crate::types::{Descriptor, ElementType, Kind, Operator, Progress};
use chunks::Chunks;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The slots of a rank without a GPU, which come first, and of one with.
pub const HOST_BYTES: usize = chunks::BYTES;
pub const DEVICE_BYTES: usize = chunks::BYTES + packets::BYTES;

/// Each but the first and `OnPeers` is one or more collectives of the engine.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The call may read what the one before it is still unloading.
    Start,
    /// In AlltoAllv, each rank tells each what it sends it, and its largest block.
    Counts,
    /// The ranks agree on the call, and on the lanes for peer memory: 0 if a rank's buffers rule that out.
    Vote,
    OnPeers(Mark),
    /// An empty call, which shows the peers that this rank's kernel has done its part.
    Closing,
    Chunks,
}

pub struct Staging {
    pub copier: Copier,
    /// All ranks have passed the test of peer memory.
    pub has_peer_memory: bool,
    fabric: Arc<Fabric>,
    stage: Stage,
    chunks: Chunks,
    unloaded: Mark,
    stopwatch: Stopwatch,
    /// The kernel's activity, and since when it has been that.
    still: (u64, Duration),
}

/// An all-reduce that leaves the least of the ranks' bytes in `ballot`.
pub fn vote<'a>(ballot: ViewMut<'a>, whole: Option<&'a Descriptor>) -> Collective<'a> {
    let (element, operator) = (ElementType::U8, Operator::Min);
    let descriptor =
        Descriptor { kind: Kind::AllReduce, element, operator: Some(operator), root: 0, count: 1, layout: 0 };
    let (recv, kernel) = (ballot.slice(0, 1), Kernels::best().get(element, operator));
    Collective { descriptor, send: *recv, recv, kernel, scalar: None, layout: None, whole }
}

impl Staging {
    pub fn new(fabric: Arc<Fabric>, area: Arc<StagingArea>) -> Self {
        let (chunks, unloaded, stopwatch, still) = Default::default();
        let copier = Copier::new(area);
        Self { copier, has_peer_memory: false, fabric, stage: Stage::Start, chunks, unloaded, stopwatch, still }
    }

    /// The engine's call in the present stage.
    pub fn step<'a>(&'a self, call: &'a Collective) -> Collective<'a> {
        let (whole, [send, recv]) = (Some(&call.descriptor), chunks::first_slots(&self.copier.area));
        let plain = |kind, count| {
            let descriptor = Descriptor { kind, element: ElementType::U64, operator: None, root: 0, count, layout: 0 };
            let [send, recv] = [send, recv].map(|slot| slot.slice(0, descriptor.bytes() * self.fabric.ranks()));
            Collective { descriptor, send: *send, recv, kernel: None, scalar: None, layout: None, whole }
        };
        match self.stage {
            Stage::Counts => plain(Kind::AlltoAll, 2),
            Stage::Vote => vote(recv, whole),
            Stage::Chunks => self.chunks.current(call, &self.copier.area),
            _ => plain(Kind::AlltoAll, 0),
        }
    }

    /// As [`Collectives::advance`]. When it is done, the last chunk may still be on its way to the GPU.
    pub fn advance(&mut self, call: &Collective, engine: &mut Collectives) -> Result<Progress> {
        let (pumped, ranks) = (self.copier.rings.pump(), self.fabric.ranks());
        self.check_alone()?;
        let is_ready = match self.stage {
            Stage::Start => self.copier.rings.has_done(self.unloaded),
            Stage::OnPeers(mark) => self.copier.rings.has_done(mark),
            Stage::Chunks => self.chunks.is_ready(&self.copier),
            _ => true,
        };
        let progress = match self.stage {
            _ if !is_ready => Progress::Idle,
            Stage::Start | Stage::OnPeers(_) => Progress::Done,
            _ => engine.advance(&self.step(call))?,
        };
        if progress != Progress::Done {
            return Ok(Progress::moved_if(pumped || progress == Progress::Moved));
        }
        let area = self.copier.area.clone();
        let [outgoing, incoming] = chunks::first_slots(&area);
        self.stage = match self.stage {
            Stage::Start if call.descriptor.kind == Kind::AlltoAllv => {
                let largest = (0..ranks).map(|peer| call.send_span(peer).len).max().unwrap_or(0);
                for peer in 0..ranks {
                    outgoing.set_word(2 * peer, call.send_span(peer).len as u64);
                    outgoing.set_word(2 * peer + 1, largest as u64);
                }
                Stage::Counts
            }
            Stage::Start if self.has_peer_memory && peer::can_carry(&call.descriptor) => {
                let is_on_device = self.copier.is_on_device(call.send) && self.copier.is_on_device(*call.recv);
                incoming.set_word(0, if is_on_device { self.copier.rings.lanes() as u64 } else { 0 });
                Stage::Vote
            }
            Stage::Vote if incoming.word(0) > 0 => {
                peer::queue(call, ranks, incoming.word(0) as usize, &mut self.copier);
                Stage::OnPeers(self.copier.rings.mark())
            }
            Stage::Start | Stage::Vote => self.begin_chunks(call, call.descriptor.bytes()),
            Stage::Counts => self.begin_chunks(call, self.check_counts(call, *incoming)?),
            Stage::OnPeers(_) => Stage::Closing,
            Stage::Chunks if self.chunks.turn_over(call, &mut self.copier) => Stage::Chunks,
            Stage::Chunks | Stage::Closing => Stage::Start,
        };
        self.copier.rings.pump();
        if self.stage != Stage::Start {
            return Ok(Progress::Moved);
        }
        self.unloaded = self.copier.rings.mark();
        Ok(Progress::Done)
    }

    /// After a pump. A second launch marks its outputs, which may be what this one has just loaded.
    fn check_alone(&self) -> Result<()> {
        if self.copier.area.has_overlapped() { Err(overlap()) } else { Ok(()) }
    }

    fn begin_chunks(&mut self, call: &Collective, largest_block: usize) -> Stage {
        if let Some(Scalar::At(scalar)) = call.scalar {
            let area = self.copier.area.clone();
            self.copier.copy(chunks::scalar_slot(&area), scalar);
        }
        self.chunks.begin(call, self.fabric.ranks(), largest_block, &mut self.copier);
        Stage::Chunks
    }

    /// Returns the largest block of any rank.
    fn check_counts(&self, call: &Collective, counts: View) -> Result<usize> {
        (0..self.fabric.ranks()).try_fold(0, |largest: usize, peer| {
            let (sent, expected, rank) =
                (counts.word(2 * peer) as usize, call.recv_block(peer).len(), self.fabric.rank);
            if sent != expected {
                return Err(counts_differ(peer, sent, rank, expected).about(Subject::Sender(peer)));
            }
            Ok(largest.max(counts.word(2 * peer + 1) as usize))
        })
    }

    /// Moves the packets of sends and receives to and from the GPU. Done if all their copies have been queued.
    pub fn carry(&mut self, mailbox: &mut Mailbox) -> Result<Progress> {
        let progress = mailbox.slots().map_or(Progress::Done, |slots| slots.pump(&mut self.copier));
        self.check_alone().map(|()| progress)
    }

    /// After the calls of a launch: lets the stream go on, and is done when the kernel is.
    pub fn finish(&mut self) -> Progress {
        if self.copier.rings.end() && self.copier.rings.is_idle() { Progress::Done } else { Progress::Idle }
    }

    /// Whether peers may be writing to this rank's scratch memory.
    pub fn is_open_to_peers(&self) -> bool {
        matches!(self.stage, Stage::Vote | Stage::OnPeers(_))
    }

    /// In a call over peer memory, the peers whose kernels have yet to do their part.
    fn awaited_peers(&self) -> impl Iterator<Item = usize> {
        let board = &self.fabric.board;
        let is_behind = |&peer: &usize| board.seat(peer).journal.calls() <= board.own_seat().journal.calls();
        board.peers().filter(|_| matches!(self.stage, Stage::OnPeers(_))).filter(is_behind)
    }

    /// Whether the rank's own copies are under way, which may be all that holds up its calls.
    pub fn is_copying(&self) -> bool {
        !self.copier.rings.is_idle() && !matches!(self.stage, Stage::OnPeers(_))
    }

    /// Has those peers watched for signs of life. Their data is always on its way, and timed by [`Self::obstacle`].
    pub fn describe_wait(&self, wait: &mut Wait) {
        let (standing, deadline) = (Standing { is_opening: true, ..Standing::default() }, Deadline::new(1, u64::MAX));
        wait.needs.extend(self.awaited_peers().map(|peer| Need { peer, reason: Reason::Task, standing, deadline }));
    }

    /// Why the kernel's commands can never finish, unless the next poll makes progress.
    #[cold]
    pub fn obstacle(&mut self, limits: Limits, now: Instant) -> Option<Error> {
        let (rings, now, board) = (&self.copier.rings, self.stopwatch.read(now), &self.fabric.board);
        if rings.is_idle() || rings.activity() != self.still.0 {
            self.still = (rings.activity(), now);
        }
        // A peer that has finished may go, so its going is read before its progress.
        let is_awaited = |peer| self.awaited_peers().any(|awaited| awaited == peer);
        if let Some(loss) = self.awaited_peers().find_map(|peer| board.loss_of(peer).filter(|_| is_awaited(peer))) {
            return Some(loss);
        }
        let limit = limits.hop_budget.filter(|&limit| now >= self.still.1 + limit)?.as_millis();
        let awaited = name_ranks(self.awaited_peers());
        let cause =
            if awaited.is_empty() { String::new() } else { format!(", in a call over peer memory with {awaited}") };
        Some(error!(
            Timeout,
            "the kernel of rank {} has made no progress for {limit} ms{cause}; look for a CUDA error or a stopped process, or \
             raise GXCL_HOP_BUDGET_MS",
            self.fabric.rank
        ))
    }
}

pub fn overlap() -> Error {
    error!(
        InvalidUsage,
        "two launches of one communicator ran at once; order its graphs and calls with events, or leave \
         GXCL_GRAPH_MIXING_SUPPORT at 1"
    )
}
