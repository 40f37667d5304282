//! What a rank tells the others of its GPU at init.

use super::scratch::IpcHandle;
use crate::backend::cuda::commands::MAX_CHANNELS;

/// The context, the guard's id and the scratch address mean something only in the rank's own process.
#[derive(Clone, Copy)]
pub struct GpuInfo {
    pub(super) process_id: [u8; 16],
    pub(super) uuid: [u8; 16],
    /// The rank's `CUcontext`.
    pub(super) context: u64,
    pub(super) guard_id: u64,
    pub(super) multiprocessors: usize,
    pub(super) offers_host_scratch: bool,
    /// This is 0 if the rank offers no scratch memory in its GPU.
    pub(super) scratch_address: u64,
    pub(super) scratch_handle: IpcHandle,
}

impl GpuInfo {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size_of::<Self>());
        bytes.extend(self.process_id);
        bytes.extend(self.uuid);
        bytes.extend(self.context.to_le_bytes());
        bytes.extend(self.guard_id.to_le_bytes());
        bytes.extend((self.multiprocessors as u32).to_le_bytes());
        bytes.push(self.offers_host_scratch.into());
        bytes.extend(self.scratch_address.to_le_bytes());
        bytes.extend(self.scratch_handle);
        bytes
    }

    /// Returns `None` if the bytes are too few. A rank without a GPU sends none.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&process_id, rest) = bytes.split_first_chunk()?;
        let (&uuid, rest) = rest.split_first_chunk()?;
        let (&context, rest) = rest.split_first_chunk()?;
        let (&guard_id, rest) = rest.split_first_chunk()?;
        let (&multiprocessors, rest) = rest.split_first_chunk()?;
        let (&offers_host_scratch, rest) = rest.split_first()?;
        let (&scratch_address, rest) = rest.split_first_chunk()?;
        Some(Self {
            process_id,
            uuid,
            context: u64::from_le_bytes(context),
            guard_id: u64::from_le_bytes(guard_id),
            multiprocessors: u32::from_le_bytes(multiprocessors) as usize,
            offers_host_scratch: offers_host_scratch != 0,
            scratch_address: u64::from_le_bytes(scratch_address),
            scratch_handle: rest.try_into().ok()?,
        })
    }

    /// Returns the most blocks for one launch of this rank. `all` has an entry for each rank of the communicator.
    pub fn max_blocks(&self, all: &[Option<Self>]) -> usize {
        max_blocks(self.multiprocessors, all.iter().flatten().filter(|other| other.uuid == self.uuid).count())
    }
}

/// Returns the most blocks for one launch. A block takes a whole multiprocessor, and the blocks of all ranks on the
/// GPU, and of a few communicators, must fit at once.
pub(super) fn max_blocks(multiprocessors: usize, ranks_on_gpu: usize) -> usize {
    let launches_at_once = (2 * ranks_on_gpu).max(4);
    (multiprocessors / launches_at_once).clamp(1, MAX_CHANNELS)
}
