//! Temporary buffers that are used through views.

use super::cache::LINE_BYTES;
use super::heap;
use super::view::ViewMut;
use crate::error::Result;
use std::cell::Cell;

/// Private memory that starts on a cache line. Several views of it can be in use at once.
#[derive(Default)]
pub struct Scratch {
    bytes: Vec<Cell<u8>>,
}

impl Scratch {
    /// Makes the view at least `len` bytes long. Growing loses the contents.
    pub fn reserve(&mut self, len: usize) -> Result<()> {
        let padded_len = len + LINE_BYTES;
        if len > 0 && self.bytes.len() < padded_len {
            heap::make_room(&mut self.bytes, padded_len)?;
            self.bytes.resize(padded_len, Cell::new(0));
        }
        Ok(())
    }

    #[inline]
    pub fn view(&self) -> ViewMut<'_> {
        // SAFETY: cells may be written through a shared reference, and the view borrows `self`, so they cannot be freed.
        let whole = unsafe { ViewMut::from_raw(self.bytes.as_ptr().cast_mut().cast(), self.bytes.len()) };
        let padding = whole.address().wrapping_neg() % LINE_BYTES;
        whole.clip(padding, usize::MAX)
    }
}
