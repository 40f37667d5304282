//! What a rank makes of the other ranks' GPUs at init: who shares its own, and how it reaches their scratch memory.
//!
//! Every `infos` here has an entry for each rank, which is `None` for a rank without a GPU.

use super::gpu_info::GpuInfo;
use super::guard::{ColocatedRank, ResourceGuard};
use super::scratch::{ImportedScratch, PeerScratch};
use crate::backend::cuda::commands::MAX_CHANNELS;
use crate::error::{Result, error};
use crate::sys::lock;
use cudarc::driver::sys::{CUcontext, CUresult};
use std::sync::Arc;

/// What the kernel must know of its peers: this rank, the number of ranks, and the address of each rank's scratch
/// memory.
pub struct PeerTable {
    pub words: Vec<u64>,
    /// The place on the GPU to which the words must be copied.
    pub device_address: usize,
}

impl ResourceGuard {
    /// Returns what this rank tells the others.
    pub fn gpu_info(&self) -> GpuInfo {
        GpuInfo {
            process_id: self.gpu.process_id,
            uuid: self.gpu.uuid,
            context: self.gpu.context.raw() as u64,
            guard_id: self.id,
            scratch_address: self.scratch.as_ref().map_or(0, PeerScratch::address),
            scratch_handle: self.scratch.as_ref().map_or([0; 64], PeerScratch::ipc_handle),
        }
    }

    /// Returns the other ranks that are in this process and in the same context.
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

    /// Returns the most channels for one launch of this rank. A channel's block takes a whole multiprocessor, and the
    /// blocks of all ranks on the GPU, and of a few communicators, must fit at once.
    pub fn max_channels(&self, infos: &[Option<GpuInfo>]) -> usize {
        let ranks_on_gpu = infos.iter().flatten().filter(|info| info.uuid == self.gpu.uuid).count();
        let launches_at_once = (2 * ranks_on_gpu).max(4);
        (self.gpu.multiprocessors / launches_at_once).clamp(1, MAX_CHANNELS)
    }

    /// Opens every rank's scratch memory.
    pub fn open_peers(&self, rank: usize, infos: &[Option<GpuInfo>]) -> Result<PeerTable> {
        let _relaxed = self.gpu.context.enter_relaxed()?;
        let mut words = vec![rank as u64, infos.len() as u64];
        for (peer, info) in infos.iter().enumerate() {
            let opened = match info {
                Some(info) => self.open_scratch(info),
                None => Err(error!(InvalidUsage, "it has no GPU")),
            };
            words.push(
                opened.map_err(|cause| cause.with_context(format_args!("cannot open the memory of rank {peer}")))?,
            );
        }
        Ok(PeerTable { words, device_address: self.resources().peer_table_address() })
    }

    /// Makes a rank's scratch memory reachable from this context, and returns its address here.
    fn open_scratch(&self, info: &GpuInfo) -> Result<u64> {
        let context = self.gpu.context;
        if info.process_id != self.gpu.process_id {
            let import = ImportedScratch::open(context.driver, info.scratch_handle)?;
            let address = import.address();
            lock(&self.imports).push(import);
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
