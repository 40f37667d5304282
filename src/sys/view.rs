//! Bounds-checked views of memory that Rust does not own: a caller's buffers, and memory shared with peers.
//! Unlike slices, views may alias each other, as the buffers of an in-place call do.

use super::cache;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;

#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    start: *const u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub struct ViewMut<'a>(View<'a>);

// SAFETY: a view is tied to no thread. It is not `Sync`, and the protocols that hand out views order their use.
unsafe impl Send for View<'_> {}

impl<'a> View<'a> {
    pub const EMPTY: Self = Self { start: ptr::dangling(), len: 0, memory: PhantomData };

    /// # Safety
    /// `len` bytes at `start` must be readable for as long as the view or a copy of it is used.
    #[inline(always)]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    pub fn of(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), memory: PhantomData }
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.start as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a slice leaves its buffer");
        Self { start: self.start.wrapping_add(offset), len, memory: PhantomData }
    }

    /// As much of the slice as lies inside the view.
    #[inline(always)]
    pub fn clip(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start.wrapping_add(offset), len: len.min(self.len - offset), memory: PhantomData }
    }

    #[inline(always)]
    pub fn overlaps(self, other: View) -> bool {
        self.address().max(other.address()) < (self.address() + self.len).min(other.address() + other.len)
    }

    /// Continues the CRC of the bytes that came before; that of none is 0.
    pub fn crc32(self, before: u32) -> u32 {
        if self.len == 0 {
            return before;
        }
        let mut hasher = crc32fast::Hasher::new_with_initial(before);
        // SAFETY: the memory is readable, and a buffer is not written while a call reads it.
        hasher.update(unsafe { std::slice::from_raw_parts(self.start, self.len) });
        hasher.finalize()
    }

    /// The view as an array of 64-bit words, at `index`.
    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        // SAFETY: `slice` checks that the eight bytes are inside the view.
        unsafe { self.slice(index * 8, 8).start.cast::<u64>().read_unaligned() }
    }
}

impl<'a> ViewMut<'a> {
    pub const EMPTY: Self = Self(View::EMPTY);

    /// # Safety
    /// `len` bytes at `start` must be writable for as long as the view or a copy of it is used.
    #[inline(always)]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self(View { start, len, memory: PhantomData })
    }

    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self(View { start: bytes.as_mut_ptr(), len: bytes.len(), memory: PhantomData })
    }

    #[inline(always)]
    pub fn as_mut_ptr(self) -> *mut u8 {
        self.0.start.cast_mut()
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        Self(self.0.slice(offset, len))
    }

    #[inline(always)]
    pub fn clip(self, offset: usize, len: usize) -> Self {
        Self(self.0.clip(offset, len))
    }

    /// Copies `source` to the start of the view, unless it is there already.
    #[inline(always)]
    pub fn copy_from(self, source: View) {
        let target = self.slice(0, source.len);
        if target.0.start != source.start {
            // SAFETY: both views cover `source.len` bytes.
            unsafe { cache::copy(source.start, target.as_mut_ptr(), source.len) }
        }
    }

    /// [`Self::copy_from`], in a certain way if one is given.
    #[inline(always)]
    pub fn copy_by(self, way: Option<cache::Way>, source: View) {
        let target = self.slice(0, source.len);
        match way.filter(|_| !target.overlaps(source)) {
            // SAFETY: both views cover `source.len` bytes, and are apart.
            Some(way) => unsafe { way.copy(source.start, target.as_mut_ptr(), source.len) },
            None => target.copy_from(source),
        }
    }

    #[inline(always)]
    pub fn set_word(self, index: usize, value: u64) {
        // SAFETY: `slice` checks that the eight bytes are inside the view.
        unsafe { self.slice(index * 8, 8).as_mut_ptr().cast::<u64>().write_unaligned(value) }
    }
}

impl<'a> Deref for ViewMut<'a> {
    type Target = View<'a>;

    #[inline(always)]
    fn deref(&self) -> &View<'a> {
        &self.0
    }
}

/// Memory of the library's own that starts on a cache line, and of which several views can be in use at once.
#[derive(Default)]
pub struct Scratch(Vec<Cell<u8>>);

impl Scratch {
    /// Growing loses the contents.
    pub fn reserve(&mut self, len: usize) -> crate::error::Result<()> {
        if len > 0 && self.0.len() < len + 64 {
            super::heap::make_room(&mut self.0, len + 64)?;
            self.0.resize(len + 64, Cell::new(0));
        }
        Ok(())
    }

    pub fn view(&self) -> ViewMut<'_> {
        let all = ViewMut(View { start: self.0.as_ptr().cast(), len: self.0.len(), memory: PhantomData });
        all.clip(all.address().wrapping_neg() % 64, usize::MAX)
    }
}
