//! What a rank tells the others of its GPU at init.

use super::scratch::IpcHandle;

/// The context, the guard's id and the scratch address mean something only in the rank's own process.
#[derive(Clone, Copy)]
pub struct GpuInfo {
    pub(super) process_id: [u8; 16],
    pub(super) uuid: [u8; 16],
    /// The rank's `CUcontext`.
    pub(super) context: u64,
    pub(super) guard_id: u64,
    /// This is 0 if the rank offers no peer memory.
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
        let (&scratch_address, rest) = rest.split_first_chunk()?;
        Some(Self {
            process_id,
            uuid,
            context: u64::from_le_bytes(context),
            guard_id: u64::from_le_bytes(guard_id),
            scratch_address: u64::from_le_bytes(scratch_address),
            scratch_handle: rest.try_into().ok()?,
        })
    }

    pub fn offers_peer_memory(&self) -> bool {
        self.scratch_address != 0
    }
}
