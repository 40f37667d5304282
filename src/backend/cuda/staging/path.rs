//! The stages by which a collective goes through host memory, or over peer memory.

use super::chunks::Chunks;
use super::copier::Copier;
use super::packets::PacketSlots;
use super::stall::{AwaitedKernels, KernelStallDetector};
use super::{control_steps, peer_memory};
use crate::backend::collective::Collective;
use crate::backend::collectives::Collectives;
use crate::backend::cuda::commands::{StagingArea, SyncPoint};
use crate::backend::cuda::device::ColocatedRank;
use crate::backend::host::Staging;
use crate::backend::p2p::PacketStaging;
use crate::config::Timeouts;
use crate::error::{Error, Result};
use crate::health::{Fabric, WaitDescription};
use crate::types::{CollectiveKind, Progress};
use std::ops::Range;
use std::sync::Arc;

/// A call takes one of these ways:
///
/// - `Start`, `Chunks`.
/// - `Start`, `Counts`, `Chunks`, if it is an AlltoAllv.
/// - `Start`, `Vote`, `OnPeerMemory`, `Closing`, if the kernel has an algorithm for it.
/// - `Start`, `Vote`, `Chunks`, if it has, but some rank's buffers are not on its GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Waits until the call before has been unloaded, since this one may read its output.
    Start,
    /// The ranks tell each other the sizes of their blocks.
    Counts,
    /// The ranks agree on the call, and on the number of channels. A rank whose buffers rule out peer memory votes 0.
    Vote,
    /// Waits until the kernel has reached this point.
    OnPeerMemory(SyncPoint),
    /// An empty step shows the peers that this rank's kernel has done its part.
    Closing,
    /// Each chunk is one step.
    Chunks,
}

pub struct StagedPath {
    fabric: Arc<Fabric>,
    copier: Copier,
    /// Only a rank that has a GPU stages its sends and receives.
    packets: Option<PacketSlots>,
    /// True if all ranks have passed the peer-access probe.
    has_peer_access: bool,
    stage: Stage,
    chunks: Chunks,
    /// Once the kernel reaches this point, the output of the last call is in the caller's buffer.
    last_call_unloaded: SyncPoint,
    stall_detector: KernelStallDetector,
}

impl StagedPath {
    pub fn for_host_rank(fabric: Arc<Fabric>, area: Arc<StagingArea>) -> Self {
        Self {
            fabric,
            copier: Copier::new(area),
            packets: None,
            has_peer_access: false,
            stage: Stage::Start,
            chunks: Chunks::default(),
            last_call_unloaded: SyncPoint::default(),
            stall_detector: KernelStallDetector::new(Arc::default()),
        }
    }

    pub fn for_device_rank(
        fabric: Arc<Fabric>,
        area: Arc<StagingArea>,
        colocated_ranks: Arc<[ColocatedRank]>,
        has_peer_access: bool,
    ) -> Self {
        Self {
            packets: Some(PacketSlots::new(area.clone())),
            has_peer_access,
            stall_detector: KernelStallDetector::new(colocated_ranks),
            ..Self::for_host_rank(fabric, area)
        }
    }

    /// Starts to command a kernel that runs with `channels` blocks, and that alone may touch the `on_device` buffers.
    pub fn begin_launch(&mut self, on_device: Vec<Range<usize>>, channels: usize) {
        self.copier.on_device = on_device;
        self.copier.rings.begin(channels);
        self.stall_detector.begin_launch();
    }

    /// Lets the stream go on after the copies so far. It must be repeated until it returns true, which means that the
    /// kernel is done.
    pub fn end_launch(&mut self) -> bool {
        !self.has_unqueued_copies() && self.copier.rings.end() && self.copier.rings.is_idle()
    }

    /// Returns whether peers may be writing to this rank's scratch memory.
    pub fn is_open_to_peers(&self) -> bool {
        self.stage == Stage::Vote || self.is_on_peer_memory()
    }

    fn is_on_peer_memory(&self) -> bool {
        matches!(self.stage, Stage::OnPeerMemory(_))
    }

    fn has_unqueued_copies(&self) -> bool {
        self.packets.as_ref().is_some_and(PacketSlots::has_unqueued_copies)
    }

    /// Works on the current step. [`Progress::Done`] means that the step is complete.
    fn advance_step(&self, call: &Collective, collectives: &mut Collectives) -> Result<Progress> {
        let wait_for = |point| if self.copier.rings.has_reached(point) { Progress::Done } else { Progress::Idle };
        match self.stage {
            Stage::Start => Ok(wait_for(self.last_call_unloaded)),
            Stage::OnPeerMemory(end) => Ok(wait_for(end)),
            Stage::Chunks if !self.chunks.is_current_loaded(&self.copier) => Ok(Progress::Idle),
            Stage::Counts | Stage::Vote | Stage::Closing | Stage::Chunks => {
                collectives.advance(&self.current_step(call))
            }
        }
    }

    /// Prepares the step after the one that has completed, and returns its stage. `Start` means that the call is over.
    fn begin_next_step(&mut self, call: &Collective) -> Result<Stage> {
        Ok(match self.stage {
            Stage::Start => self.begin_call(call),
            Stage::Counts => {
                let largest_block =
                    control_steps::check_counts(&self.copier.area, call, self.fabric.rank, self.fabric.ranks())?;
                self.begin_chunks(call, largest_block)
            }
            Stage::Vote => self.follow_vote(call),
            Stage::OnPeerMemory(_) => Stage::Closing,
            Stage::Closing => Stage::Start,
            Stage::Chunks => {
                let has_more = self.chunks.finish_current(call, &mut self.copier);
                if has_more { Stage::Chunks } else { Stage::Start }
            }
        })
    }

    fn begin_call(&mut self, call: &Collective) -> Stage {
        if call.descriptor.kind == CollectiveKind::AlltoAllv {
            control_steps::write_counts(&self.copier.area, call, self.fabric.ranks());
            return Stage::Counts;
        }
        if self.has_peer_access && peer_memory::can_carry(&call.descriptor) {
            let is_on_device = self.copier.is_on_device(call.send) && self.copier.is_on_device(*call.recv);
            let channels = if is_on_device { self.copier.rings.channels() } else { 0 };
            control_steps::vote_buffer(&self.copier.area).set_word(0, channels as u64);
            return Stage::Vote;
        }
        self.begin_chunks(call, call.descriptor.bytes())
    }

    fn follow_vote(&mut self, call: &Collective) -> Stage {
        let channels = control_steps::vote_buffer(&self.copier.area).word(0) as usize;
        if channels == 0 {
            return self.begin_chunks(call, call.descriptor.bytes());
        }
        peer_memory::queue(call, self.fabric.ranks(), channels, &mut self.copier);
        Stage::OnPeerMemory(self.copier.rings.sync_point())
    }

    fn begin_chunks(&mut self, call: &Collective, largest_block: usize) -> Stage {
        self.chunks.begin(call, self.fabric.ranks(), largest_block, &mut self.copier);
        Stage::Chunks
    }
}

impl Staging for StagedPath {
    fn advance(&mut self, call: &Collective, collectives: &mut Collectives) -> Result<Progress> {
        let has_kernel_moved = self.copier.rings.progress();
        self.copier.check_no_overlap()?;
        let progress = self.advance_step(call, collectives)?;
        if progress != Progress::Done {
            return Ok(Progress::moved_if(has_kernel_moved || progress == Progress::Moved));
        }
        self.stage = self.begin_next_step(call)?;
        self.copier.rings.progress();
        if self.stage != Stage::Start {
            return Ok(Progress::Moved);
        }
        self.last_call_unloaded = self.copier.rings.sync_point();
        Ok(Progress::Done)
    }

    fn current_step<'a>(&'a self, call: &'a Collective) -> Collective<'a> {
        let area = &self.copier.area;
        let whole = &call.descriptor;
        match self.stage {
            Stage::Counts => control_steps::exchange_of_counts(area, whole, self.fabric.ranks()),
            Stage::Vote => control_steps::vote(control_steps::vote_buffer(area), Some(whole)),
            Stage::Chunks => self.chunks.current(call, area),
            Stage::Start | Stage::OnPeerMemory(_) | Stage::Closing => {
                control_steps::empty_step(area, whole, self.fabric.ranks())
            }
        }
    }

    fn packets(&mut self) -> Option<&mut dyn PacketStaging> {
        Some(self.packets.as_mut()?)
    }

    fn copy_packets(&mut self) -> Result<bool> {
        let moved = match &mut self.packets {
            Some(packets) => packets.progress(&mut self.copier),
            None => false,
        };
        self.copier.check_no_overlap()?;
        Ok(moved)
    }

    fn has_delivered_all(&self) -> bool {
        self.copier.rings.is_idle() && !self.has_unqueued_copies()
    }

    fn waits_for_gpu(&self) -> bool {
        !self.copier.rings.is_idle()
    }

    fn is_copying(&self) -> bool {
        !self.copier.rings.is_idle() && !self.is_on_peer_memory()
    }

    fn describe_wait(&self, wait: &mut WaitDescription) {
        AwaitedKernels { fabric: &self.fabric, is_on_peer_memory: self.is_on_peer_memory() }.add_to(wait);
    }

    fn pending_error(&mut self, wait: &WaitDescription, timeouts: Timeouts) -> Option<Error> {
        let awaited = AwaitedKernels { fabric: &self.fabric, is_on_peer_memory: self.is_on_peer_memory() };
        let kernel_error = self.stall_detector.check_kernel(&self.copier.rings, awaited, timeouts.hop_budget);
        kernel_error.or_else(|| self.stall_detector.check_colocated_ranks(wait, timeouts.hop_budget))
    }
}
