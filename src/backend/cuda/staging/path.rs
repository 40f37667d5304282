//! The stages by which a collective goes through host memory, or is passed to the kernels.

use super::chunks::Chunks;
use super::copier::Copier;
use super::counts;
use super::packets::PacketSlots;
use super::stall::KernelStallDetector;
use super::subtrees::{SubtreeChunks, SubtreeContext};
use crate::backend::collective::Collective;
use crate::backend::collectives::Collectives;
use crate::backend::cuda::commands::{StagingArea, StartedLaunch, SyncPoint};
use crate::backend::cuda::device::ColocatedRank;
use crate::backend::cuda::kernel_path::{CallNumber, KernelPath};
use crate::backend::cuda::work::{BufferMap, GpuGroup, KernelCall};
use crate::backend::host::{KernelWork, Staging};
use crate::backend::p2p::PacketStaging;
use crate::config::Timeouts;
use crate::error::{Error, Result};
use crate::health::{Fabric, WaitDescription};
use crate::types::{CollectiveKind, Progress};
use std::sync::Arc;

/// A call takes one of these ways:
///
/// - `Start`, `Chunks`.
/// - `Start`, `Counts`, `Chunks`, if it is an AlltoAllv.
/// - `Start`, `OnKernels`, if the kernels carry it.
/// - `Start`, `Subtrees`, `OnKernels`, if they carry its part within the hosts.
enum Stage {
    /// Waits until the call before has been unloaded, since this one may read its output.
    Start,
    /// The ranks tell each other the sizes of their blocks.
    Counts,
    /// Each chunk is one step.
    Chunks,
    Subtrees(SubtreeChunks),
    /// Waits until the kernel has completed this.
    OnKernels(CallNumber),
}

/// The launch whose kernel the path commands.
#[derive(Default)]
struct Launch {
    started: StartedLaunch,
    /// The history hash after all the launch's calls.
    final_history_hash: u64,
}

pub struct StagedPath {
    fabric: Arc<Fabric>,
    copier: Copier,
    /// Only a rank that has a GPU stages its sends and receives.
    packets: Option<PacketSlots>,
    /// Set if the ranks' kernels have passed their test at init.
    kernels: Option<KernelPath>,
    launch: Launch,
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
            kernels: None,
            launch: Launch::default(),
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
        group: Option<GpuGroup>,
    ) -> Self {
        Self {
            packets: Some(PacketSlots::new(area.clone())),
            kernels: group.map(|group| KernelPath::new(fabric.clone(), area.clone(), group)),
            stall_detector: KernelStallDetector::new(colocated_ranks),
            ..Self::for_host_rank(fabric, area)
        }
    }

    /// Starts to command the kernel that has just announced itself, and that has so many blocks to copy with.
    pub fn begin_launch(&mut self, buffers: Arc<BufferMap>, copy_channels: usize, final_history_hash: u64) {
        let started = self.copier.area.started_launch();
        self.launch = Launch { started, final_history_hash };
        if let Some(kernels) = &mut self.kernels {
            kernels.begin_launch(started, buffers.clone());
        }
        self.copier.buffers = buffers;
        self.copier.rings.begin(copy_channels);
    }

    /// Lets the stream go on after the copies so far. It must be repeated until it returns true, which means that the
    /// kernel is done.
    pub fn end_kernel(&mut self) -> bool {
        if self.has_unqueued_copies() || !self.copier.rings.end(self.launch.final_history_hash) {
            return false;
        }
        self.copier.area.end_peer_blocks(self.launch.started);
        self.copier.rings.is_idle() && self.copier.area.has_finished(self.launch.started)
    }

    /// Follows the end of both the launch's operations and its kernel.
    pub fn end_launch(&mut self) {
        if let Some(kernels) = &mut self.kernels {
            kernels.end_launch();
        }
    }

    fn is_kernel_ending(&self) -> bool {
        self.copier.rings.has_ended() && !self.copier.area.has_finished(self.launch.started)
    }

    fn has_unqueued_copies(&self) -> bool {
        self.packets.as_ref().is_some_and(PacketSlots::has_unqueued_copies)
    }

    /// Whether the current step has all that it needs from the GPU.
    fn is_gpu_ready(&self) -> bool {
        match (&self.stage, &self.kernels) {
            (Stage::Start, _) => self.copier.rings.has_reached(self.last_call_unloaded),
            (Stage::Chunks, _) => self.chunks.is_current_loaded(&self.copier),
            (Stage::Subtrees(chunks), Some(kernels)) => chunks.is_current_reduced(kernels),
            (Stage::OnKernels(call), Some(kernels)) => kernels.has_completed(*call),
            _ => true,
        }
    }

    /// Prepares the step after the one that has completed, and returns its stage. `Start` means that the call is over.
    fn begin_next_step(&mut self, call: &Collective, collectives: &mut Collectives) -> Result<Stage> {
        Ok(match std::mem::replace(&mut self.stage, Stage::Start) {
            Stage::Start => self.begin_call(call, collectives),
            Stage::Counts => {
                let largest_block =
                    counts::check_counts(&self.copier.area, call, self.fabric.rank, self.fabric.ranks())?;
                self.begin_chunks(call, largest_block)
            }
            Stage::Chunks => {
                let has_more = self.chunks.finish_current(call, &mut self.copier);
                if has_more { Stage::Chunks } else { Stage::Start }
            }
            Stage::Subtrees(mut chunks) => {
                let has_more = chunks.finish_current(call, &mut self.subtree_context(collectives.history_hash()));
                if has_more { Stage::Subtrees(chunks) } else { Stage::OnKernels(chunks.last_gather) }
            }
            Stage::OnKernels(_) => {
                if !call.descriptor.is_empty() {
                    collectives.confirm_history();
                }
                Stage::Start
            }
        })
    }

    fn begin_call(&mut self, call: &Collective, collectives: &mut Collectives) -> Stage {
        let descriptor = &call.descriptor;
        let history_hash = descriptor.extend_history_hash(collectives.history_hash());
        collectives.record(descriptor, history_hash);
        if let Some(kernels) = &mut self.kernels {
            if kernels.group.carries_collective(descriptor) {
                let encoded = KernelCall::of(call, kernels.group, &self.copier.buffers);
                return Stage::OnKernels(kernels.queue_call(encoded, history_hash));
            }
            if kernels.group.reduces_subtree_of(descriptor) {
                return Stage::Subtrees(SubtreeChunks::begin(call, &mut self.subtree_context(history_hash)));
            }
        }
        if descriptor.kind == CollectiveKind::AlltoAllv {
            counts::write_counts(&self.copier.area, call, self.fabric.ranks());
            return Stage::Counts;
        }
        self.begin_chunks(call, descriptor.bytes())
    }

    fn begin_chunks(&mut self, call: &Collective, largest_block: usize) -> Stage {
        self.chunks.begin(call, self.fabric.ranks(), largest_block, &mut self.copier);
        Stage::Chunks
    }

    fn subtree_context(&mut self, history_hash: u64) -> SubtreeContext<'_> {
        let kernels = self.kernels.as_mut().expect("only a rank of a group reduces a subtree");
        SubtreeContext { area: &self.copier.area, buffers: &self.copier.buffers, kernels, history_hash }
    }
}

impl Staging for StagedPath {
    fn advance(&mut self, call: &Collective, collectives: &mut Collectives) -> Result<Progress> {
        let has_kernel_moved = self.copier.rings.progress();
        self.copier.check_no_overlap()?;
        if !self.is_gpu_ready() {
            return Ok(Progress::moved_if(has_kernel_moved));
        }
        if let Some(step) = self.current_step(call) {
            let progress = collectives.advance(&step)?;
            if progress != Progress::Done {
                return Ok(Progress::moved_if(has_kernel_moved || progress == Progress::Moved));
            }
        }
        self.stage = self.begin_next_step(call, collectives)?;
        self.copier.rings.progress();
        if self.is_in_call() {
            return Ok(Progress::Moved);
        }
        self.last_call_unloaded = self.copier.rings.sync_point();
        collectives.note_call_completed();
        Ok(Progress::Done)
    }

    fn is_in_call(&self) -> bool {
        !matches!(self.stage, Stage::Start)
    }

    fn current_step<'a>(&'a self, call: &'a Collective) -> Option<Collective<'a>> {
        let area = &self.copier.area;
        match &self.stage {
            Stage::Counts => Some(counts::exchange_of_counts(area, self.fabric.ranks())),
            Stage::Chunks => Some(self.chunks.current(call, area)),
            Stage::Subtrees(chunks) => Some(chunks.current(call, area)),
            Stage::Start | Stage::OnKernels(_) => None,
        }
    }

    fn kernels(&self) -> Option<&dyn KernelWork> {
        Some(self.kernels.as_ref()?)
    }

    fn kernels_mut(&mut self) -> Option<&mut dyn KernelWork> {
        Some(self.kernels.as_mut()?)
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
        self.is_copying() || self.is_kernel_ending() || self.kernels.as_ref().is_some_and(KernelPath::has_proxied_work)
    }

    fn is_copying(&self) -> bool {
        !self.copier.rings.is_idle()
    }

    fn pending_error(&mut self, wait: &WaitDescription, timeouts: Timeouts) -> Option<Error> {
        let activity = (self.is_copying() || self.is_kernel_ending()).then(|| self.copier.rings.activity());
        let kernel_error = self.stall_detector.check_kernel(self.fabric.rank, activity, timeouts.hop_budget);
        let progress_count = self.fabric.own_status().activity.progress_count();
        kernel_error.or_else(|| self.stall_detector.check_colocated_ranks(wait, progress_count, timeouts.hop_budget))
    }
}
