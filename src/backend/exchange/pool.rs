//! The spare pool, which keeps receive buffers for reuse, so that a loop over a model's layers stops allocating.
#![allow(unsafe_code)]

use super::layout::ALIGNMENT;
use crate::error::{Result, ensure, error};
use crate::sys::{ViewMut, heap, lock};
use crate::types::MAX_BUFFER_BYTES;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

/// A buffer is at least this large if memory allows. A spare has this much room beyond its data, for the table.
const MIN_BUFFER_BYTES: usize = 64 << 10;
const MAX_SPARES: usize = 1 << 16;

/// The memory for one received payload. An exchange holds a reference to it for as long as it may write there.
pub(super) struct PooledBuffer {
    /// It has [`ALIGNMENT`] bytes to spare, so that the view can be aligned.
    memory: Vec<UnsafeCell<MaybeUninit<u8>>>,
}

// SAFETY: one exchange at a time writes the buffer, and the caller reads only what that exchange has announced.
unsafe impl Sync for PooledBuffer {}

impl PooledBuffer {
    fn new(bytes: usize) -> Result<Arc<Self>> {
        let mut memory = Vec::new();
        heap::make_room(&mut memory, bytes + ALIGNMENT)?;
        // SAFETY: the vector has this capacity, and its items need no initialisation.
        unsafe { memory.set_len(bytes + ALIGNMENT) };
        Ok(Arc::new(Self { memory }))
    }

    pub fn view(&self) -> ViewMut<'_> {
        let start = self.memory.as_ptr().cast_mut().cast::<u8>();
        let padding = start.addr().next_multiple_of(ALIGNMENT) - start.addr();
        // SAFETY: the bytes are in cells that outlive the view, and the padding is less than what the vector can spare.
        unsafe { ViewMut::from_raw(start.add(padding), self.memory.len() - ALIGNMENT) }
    }
}

struct Entry {
    buffer: Arc<PooledBuffer>,
    /// True from when the caller is given the buffer as a payload until it recycles that.
    is_held_by_caller: bool,
}

impl Entry {
    fn is_used_by_exchange(&mut self) -> bool {
        Arc::get_mut(&mut self.buffer).is_none()
    }

    /// The address of the array of parts, by which the caller names a payload.
    fn address(&self) -> usize {
        self.buffer.view().address()
    }
}

#[derive(Default)]
pub struct Pool {
    entries: Mutex<Vec<Entry>>,
}

impl Pool {
    /// A pool that starts with `count` spare buffers, each of which holds a payload of `bytes`.
    pub fn with_spares(count: usize, bytes: usize) -> Result<Self> {
        ensure!(
            count <= MAX_SPARES && count.saturating_mul(bytes) <= MAX_BUFFER_BYTES,
            InvalidArgument,
            "{count} buffers of {bytes} bytes are too many: the limits are 2^16, and 2^56 bytes"
        );
        let mut entries = Vec::new();
        for _ in 0..count {
            entries.push(Entry { buffer: PooledBuffer::new(bytes + MIN_BUFFER_BYTES)?, is_held_by_caller: false });
        }
        Ok(Self { entries: Mutex::new(entries) })
    }

    /// Returns the smallest spare buffer that holds `bytes`.
    ///
    /// If none does, a fresh buffer replaces the largest spare. It is twice as large as needed, because sizes vary from
    /// layer to layer, and pages cost nothing until they are used.
    pub(super) fn take(&self, bytes: usize) -> Result<Arc<PooledBuffer>> {
        let mut entries = lock(&self.entries);
        if let Some(index) = closest_spare(&mut entries, bytes) {
            if entries[index].buffer.view().len() >= bytes {
                return Ok(entries[index].buffer.clone());
            }
            entries.swap_remove(index);
        }
        let buffer = PooledBuffer::new((2 * bytes).max(MIN_BUFFER_BYTES)).or_else(|_| PooledBuffer::new(bytes))?;
        entries.push(Entry { buffer: buffer.clone(), is_held_by_caller: false });
        Ok(buffer)
    }

    /// Keeps a buffer from being reused until the caller recycles it.
    pub(super) fn mark_held_by_caller(&self, buffer: &Arc<PooledBuffer>) {
        if let Some(entry) = lock(&self.entries).iter_mut().find(|entry| Arc::ptr_eq(&entry.buffer, buffer)) {
            entry.is_held_by_caller = true;
        }
    }

    /// Takes back the payloads whose arrays of parts are at these addresses, of which 0 stands for no payload. If any
    /// is refused, none is taken back.
    pub fn recycle(&self, addresses: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let mut entries = lock(&self.entries);
        for (index, address) in addresses.clone().enumerate() {
            if address == 0 {
                continue;
            }
            let Some(entry) = entries.iter_mut().find(|entry| entry.is_held_by_caller && entry.address() == address)
            else {
                return Err(error!(InvalidArgument, "payload {index} is not one that this pool has lent"));
            };
            let has_ended = !entry.is_used_by_exchange();
            ensure!(has_ended, InvalidUsage, "the exchange of payload {index} has not ended; end it first");
        }
        for address in addresses {
            if let Some(entry) = entries.iter_mut().find(|entry| entry.address() == address) {
                entry.is_held_by_caller = false;
            }
        }
        Ok(())
    }
}

/// The index of the smallest spare that holds `bytes`, or if none does, of the largest.
fn closest_spare(entries: &mut [Entry], bytes: usize) -> Option<usize> {
    let spares = entries.iter_mut().enumerate().filter_map(|(index, entry)| {
        let is_spare = !entry.is_held_by_caller && !entry.is_used_by_exchange();
        is_spare.then(|| (index, entry.buffer.view().len()))
    });
    let (index, _) = spares.min_by_key(|&(_, len)| (len < bytes, len.abs_diff(bytes)))?;
    Some(index)
}
