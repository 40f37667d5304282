//! What ranks tell each other of their GPUs, and the scratch memory that they open to each other.
//! Callers' buffers are never exported, so any allocator works, and a capture needs no registration.

use super::driver::fetch;
use super::rig::CURSOR_BYTES;
use super::{Gpu, Lease, Sibling, Stream};
use crate::engine::staging::peer::{MOST_RANKS, REGION_BYTES};
use crate::error::{Result, error};
use crate::log;
use crate::sys::lock;
use crate::transport::gpu::LANES;
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle, CUresult};

pub(super) struct Scratch {
    address: u64,
    handle: [u8; 64],
}

impl Scratch {
    const FLAG_BYTES: usize = LANES * MOST_RANKS * 128;
    /// The driver exports smaller blocks together with their neighbours.
    pub const BYTES: usize = (Self::FLAG_BYTES + LANES * 2 * REGION_BYTES).next_multiple_of(2 << 20);

    /// Its flags are cleared on `stream`. Without it, all ranks do without peer memory.
    pub fn take(gpu: &Gpu, stream: Stream) -> Option<Self> {
        let (driver, spare) = (gpu.context.driver, lock(&gpu.spare_scratch).pop());
        // SAFETY: the results are locals, and the block has room for the flags.
        let make = || unsafe {
            let allocate = || {
                let address = fetch(|address| driver.cuMemAlloc_v2(address, Self::BYTES))?;
                // Ranks of this process need no handle.
                let handle = fetch(|handle| driver.cuIpcGetMemHandle(handle, address));
                Ok(Self { address, handle: handle.map_or([0; 64], |handle| handle.reserved.map(|byte| byte as u8)) })
            };
            let scratch = spare.map_or_else(allocate, Ok)?;
            driver.cuMemsetD8Async(scratch.address, 0, Self::FLAG_BYTES, stream.raw()).map(|()| scratch)
        };
        let log = |refusal| log::warn(crate::error::Error::from(refusal).within("no memory for cuda-peer"));
        make().map_err(log).ok()
    }
}

#[derive(Clone, Copy)]
pub struct GpuCard {
    process: [u8; 16],
    uuid: [u8; 16],
    /// These three mean something only in that process. The last is 0 if the rank offers no peer memory.
    context: u64,
    lease: u64,
    scratch: u64,
    handle: [u8; 64],
}

impl GpuCard {
    pub fn encode(&self) -> Vec<u8> {
        let words = [self.context, self.lease, self.scratch].map(u64::to_le_bytes);
        [&self.process[..], &self.uuid, words.as_flattened(), &self.handle].concat()
    }

    /// `None` for a rank without a GPU.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&process, bytes) = bytes.split_first_chunk()?;
        let (&uuid, bytes) = bytes.split_first_chunk()?;
        let (words, &handle) = bytes.split_last_chunk()?;
        let [context, lease, scratch] = <[_; 3]>::try_from(words.as_chunks().0).ok()?.map(u64::from_le_bytes);
        Some(Self { process, uuid, context, lease, scratch, handle })
    }

    pub fn offers_peer_memory(&self) -> bool {
        self.scratch != 0
    }
}

impl Lease {
    pub fn card(&self) -> GpuCard {
        let Gpu { process, uuid, context, .. } = *self.gpu;
        let (scratch, handle) = self.scratch.as_ref().map_or((0, [0; 64]), |it| (it.address, it.handle));
        GpuCard { process, uuid, context: context.handle as u64, lease: self.serial, scratch, handle }
    }

    pub fn siblings(&self, cards: &[Option<GpuCard>]) -> Vec<Sibling> {
        let leases: Vec<_> = lock(&self.gpu.leases).iter().filter_map(std::sync::Weak::upgrade).collect();
        let sibling = |(rank, card): (usize, &Option<GpuCard>)| {
            let card = card.filter(|card| card.process == self.gpu.process && card.lease != self.serial)?;
            Some(Sibling { rank, lease: std::sync::Arc::downgrade(leases.iter().find(|it| it.serial == card.lease)?) })
        };
        cards.iter().enumerate().filter_map(sibling).collect()
    }

    /// The most blocks for one launch of this rank. A block takes a whole processor, and those of all ranks on the GPU,
    /// and of a few communicators, must fit at once.
    pub fn most_lanes(&self, cards: &[Option<GpuCard>]) -> usize {
        let sharers = cards.iter().flatten().filter(|card| card.uuid == self.gpu.uuid).count();
        (self.gpu.processors / (2 * sharers).max(4)).clamp(1, LANES)
    }

    /// Opens every rank's scratch memory. Returns the kernel's table of it, and where that belongs on the GPU.
    pub fn open_peers(&self, rank: usize, cards: &[Option<GpuCard>]) -> Result<(Vec<u64>, usize)> {
        let (context, _entered) = (self.gpu.context, self.gpu.context.enter_relaxed()?);
        let open = |card: GpuCard| -> Result<u64> {
            if card.process != self.gpu.process {
                let handle = CUipcMemHandle { reserved: card.handle.map(|byte| byte as _) };
                let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
                // SAFETY: the driver checks the handle, and the result is a local.
                let address = fetch(|address| unsafe { context.driver.cuIpcOpenMemHandle_v2(address, handle, flags) })?;
                lock(&self.imports).push(address);
                return Ok(address);
            } else if card.context == context.handle as u64 {
                return Ok(card.scratch);
            }
            // SAFETY: the card is of this process, so the context came from the driver.
            match unsafe { context.driver.cuCtxEnablePeerAccess(card.context as _, 0) } {
                Err(refusal) if !refusal.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Err(refusal.into()),
                _ => Ok(card.scratch),
            }
        };
        let addresses = cards.iter().enumerate().map(|(peer, card)| {
            let card = card.ok_or_else(|| error!(InvalidUsage, "it has no GPU"));
            card.and_then(open).map_err(|failure| failure.within(format_args!("cannot open the memory of rank {peer}")))
        });
        let table = [Ok(rank as u64), Ok(cards.len() as u64)].into_iter().chain(addresses);
        Ok((table.collect::<Result<_>>()?, self.rig().state as usize + CURSOR_BYTES))
    }
}
