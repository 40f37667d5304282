//! The spare pool: receive buffers that go round, so that a loop over layers stops allocating.
#![allow(unsafe_code)]

use super::payload::ALIGNMENT;
use crate::error::{Result, ensure, error};
use crate::sys::{ViewMut, heap, lock};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

const SMALLEST: usize = 64 << 10;

/// An exchange holds one for as long as it may write there.
pub struct Buffer(Vec<UnsafeCell<MaybeUninit<u8>>>);

// SAFETY: one exchange at a time writes it, and its owner reads only what that has announced.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn new(bytes: usize) -> Result<Arc<Self>> {
        let mut memory = Vec::new();
        heap::make_room(&mut memory, bytes + ALIGNMENT)?;
        // SAFETY: there is room, and the items need no value.
        unsafe { memory.set_len(bytes + ALIGNMENT) };
        Ok(Arc::new(Self(memory)))
    }

    /// It is valid while the buffer lives.
    pub fn view(&self) -> ViewMut<'static> {
        let start = self.0.as_ptr().cast_mut().cast::<u8>();
        // SAFETY: the bytes are in cells, and the vector has `ALIGNMENT` to spare.
        unsafe { ViewMut::from_raw(start.add(start.addr().wrapping_neg() % ALIGNMENT), self.0.len() - ALIGNMENT) }
    }
}

struct Shelved {
    buffer: Arc<Buffer>,
    /// The caller has it as a payload.
    is_lent: bool,
}

impl Shelved {
    fn is_written(&mut self) -> bool {
        Arc::get_mut(&mut self.buffer).is_none()
    }
}

#[derive(Default)]
pub struct Pool(Mutex<Vec<Shelved>>);

impl Pool {
    /// With `count` spares that each hold a payload of `bytes`.
    pub fn with_spares(count: usize, bytes: usize) -> Result<Self> {
        let fits = count <= 1 << 16 && count.saturating_mul(bytes) <= 1 << 56;
        ensure!(
            fits,
            InvalidArgument,
            "{count} buffers of {bytes} bytes are too many: the limits are 2^16, and 2^56 bytes"
        );
        let spare = |_| Buffer::new(bytes + SMALLEST).map(|buffer| Shelved { buffer, is_lent: false });
        Ok(Self(Mutex::new((0..count).map(spare).collect::<Result<_>>()?)))
    }

    /// The smallest spare that fits. If none does, a new buffer replaces the largest. It is twice as large as needed,
    /// since sizes vary from layer to layer and pages cost nothing until they are used.
    pub fn take(&self, bytes: usize) -> Result<Arc<Buffer>> {
        let shelf = &mut *lock(&self.0);
        let spares = shelf
            .iter_mut()
            .enumerate()
            .filter_map(|(index, it)| (!it.is_lent && !it.is_written()).then(|| (it.buffer.view().len(), index)));
        match spares.min_by_key(|&(len, _)| (len < bytes, len.abs_diff(bytes))) {
            Some((len, index)) if len >= bytes => return Ok(shelf[index].buffer.clone()),
            Some((_, index)) => drop(shelf.swap_remove(index)),
            None => {}
        }
        let buffer = Buffer::new((2 * bytes).max(SMALLEST)).or_else(|_| Buffer::new(bytes))?;
        shelf.push(Shelved { buffer: buffer.clone(), is_lent: false });
        Ok(buffer)
    }

    pub fn lend(&self, buffer: &Arc<Buffer>) {
        lock(&self.0).iter_mut().filter(|it| Arc::ptr_eq(&it.buffer, buffer)).for_each(|it| it.is_lent = true);
    }

    /// Takes back the payloads whose parts are at these addresses: all, or none. 0 is skipped.
    pub fn recycle(&self, addresses: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let shelf = &mut *lock(&self.0);
        for is_checked in [false, true] {
            for (index, address) in addresses.clone().enumerate().filter(|it| it.1 != 0) {
                let lent =
                    shelf.iter_mut().find(|it| (is_checked || it.is_lent) && it.buffer.view().address() == address);
                let it =
                    lent.ok_or_else(|| error!(InvalidArgument, "payload {index} is not one that this pool has lent"))?;
                ensure!(!it.is_written(), InvalidUsage, "the exchange of payload {index} has not ended; end it first");
                it.is_lent = !is_checked;
            }
        }
        Ok(())
    }
}
