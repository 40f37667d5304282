//! What a rank makes of the other ranks' GPUs at init: who shares its own, and how it reaches their scratch memory.

use super::gpu_info::GpuInfo;
use super::guard::{ColocatedRank, ResourceGuard};
use super::scratch::{MAX_HOST_SCRATCH_CHANNELS, OpenScratch, ScratchUsers};
use crate::backend::cuda::work::GpuGroup;
use crate::error::Result;
use crate::sys::lock;
use crate::transport::shm::{GPU_SCRATCH_BYTES, Segment};
use cudarc::driver::sys::{CUcontext, CUresult};
use std::ops::Range;
use std::sync::Arc;

/// Where a group's scratch memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScratchPlace {
    /// Each rank's is in its own GPU.
    Peer,
    /// It is in pinned memory that the ranks of the host share.
    Host,
}

impl ScratchPlace {
    /// Returns the name by which `GXCL_TRANSPORTS` knows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Peer => "cuda-peer",
            Self::Host => "cuda-host",
        }
    }

    pub fn is_offered_by(self, info: &GpuInfo) -> bool {
        match self {
            Self::Peer => info.scratch_address != 0,
            Self::Host => info.offers_host_scratch,
        }
    }

    pub fn max_channels(self) -> usize {
        match self {
            Self::Peer => usize::MAX,
            Self::Host => MAX_HOST_SCRATCH_CHANNELS,
        }
    }
}

fn local_ranks_of(group: GpuGroup, segment: &Segment) -> Range<usize> {
    let first = segment.local_rank_of(group.first_rank);
    first..first + group.size
}

impl ResourceGuard {
    /// Returns what this rank tells the others.
    pub fn gpu_info(&self) -> GpuInfo {
        let scratch = lock(&self.scratch);
        GpuInfo {
            process_id: self.gpu.process_id,
            uuid: self.gpu.uuid,
            context: self.gpu.context.raw() as u64,
            guard_id: self.id,
            multiprocessors: self.gpu.multiprocessors,
            offers_host_scratch: self.offers_host_scratch,
            scratch_address: scratch.as_ref().map_or(0, |scratch| scratch.address),
            scratch_handle: scratch.as_ref().map_or([0; 64], |scratch| scratch.ipc_handle),
        }
    }

    /// Returns the other ranks that are in this process and in the same context. `infos` has an entry for each rank,
    /// which is `None` for a rank without a GPU.
    pub fn colocated_ranks(&self, infos: &[Option<GpuInfo>]) -> Vec<ColocatedRank> {
        let guards = Self::all_on(self.gpu);
        let mut colocated = Vec::new();
        for (rank, info) in infos.iter().enumerate() {
            if let Some(info) = info
                && info.process_id == self.gpu.process_id
                && info.guard_id != self.id
                && let Some(guard) = guards.iter().find(|guard| guard.id == info.guard_id)
            {
                colocated.push(ColocatedRank { rank, guard: Arc::downgrade(guard) });
            }
        }
        colocated
    }

    /// Opens the scratch memory of a group's members, and tells the kernel where it is. No kernel may be running.
    pub fn open_scratch(
        &self,
        place: ScratchPlace,
        group: GpuGroup,
        members: &[GpuInfo],
        segment: &Segment,
    ) -> Result<()> {
        let _relaxed = self.gpu.context.enter_relaxed()?;
        let addresses = match place {
            ScratchPlace::Peer => self.open_peer_scratch(group, members, segment)?,
            ScratchPlace::Host => self.open_host_scratch(group, segment)?,
        };
        self.resources().upload_peer_table(group.member, &addresses)
    }

    fn open_host_scratch(&self, group: GpuGroup, segment: &Segment) -> Result<Vec<u64>> {
        let memory = segment.map_gpu_scratch(local_ranks_of(group, segment))?;
        let scratch = OpenScratch::register(self.gpu.context.driver, memory)?;
        let addresses = (0..group.size).map(|member| scratch.address + (member * GPU_SCRATCH_BYTES) as u64).collect();
        lock(&self.attachments).open_scratch.push(scratch);
        Ok(addresses)
    }

    fn open_peer_scratch(&self, group: GpuGroup, members: &[GpuInfo], segment: &Segment) -> Result<Vec<u64>> {
        let users = ScratchUsers::new(segment.map_gpu_flags()?, local_ranks_of(group, segment), segment.rank);
        lock(&self.attachments).users = Some(Arc::new(users));
        let open = |(rank, info)| {
            let opened = self.open_scratch_of(info);
            opened.map_err(|cause| cause.with_context(format_args!("cannot open the memory of rank {rank}")))
        };
        group.ranks().zip(members).map(open).collect()
    }

    /// Makes a rank's scratch memory reachable from this context, and returns its address here.
    fn open_scratch_of(&self, info: &GpuInfo) -> Result<u64> {
        let context = self.gpu.context;
        if info.process_id != self.gpu.process_id {
            let import = OpenScratch::import(context.driver, info.scratch_handle)?;
            let address = import.address;
            lock(&self.attachments).open_scratch.push(import);
            return Ok(address);
        }
        let peer_context = info.context as CUcontext;
        if peer_context == context.raw() {
            return Ok(info.scratch_address);
        }
        // SAFETY: the rank is in this process, so its context came from this driver.
        match unsafe { context.driver.cuCtxEnablePeerAccess(peer_context, 0) } {
            Err(failure) if !failure.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Err(failure.into()),
            _ => Ok(info.scratch_address),
        }
    }
}
