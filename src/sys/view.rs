//! Bounds-checked views of memory that Rust does not own: a caller's buffers, and memory shared with peers.
//!
//! Unlike slices, views may alias each other, as the buffers of an in-place call do.

use super::copy::{CopyMethod, copy};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;

/// A range of bytes that may be read for the lifetime `'a`.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    start: *const u8,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

/// A range of bytes that may be read and written for the lifetime `'a`. Unlike `&mut [u8]`, it can be copied.
#[derive(Clone, Copy, Debug)]
pub struct ViewMut<'a> {
    view: View<'a>,
}

// SAFETY: the memory belongs to no particular thread. A view is not `Sync`, and the protocols that hand out views order
// the accesses through them.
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

    /// Returns `len` bytes from `offset` on. It panics unless they all lie inside the view.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a slice leaves its buffer");
        Self { start: self.start.wrapping_add(offset), len, memory: PhantomData }
    }

    /// Returns `len` bytes from `offset` on, or as many of them as lie inside the view.
    #[inline(always)]
    pub fn clip(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start.wrapping_add(offset), len: len.min(self.len - offset), memory: PhantomData }
    }

    #[inline(always)]
    pub fn overlaps(self, other: View) -> bool {
        let common_start = self.address().max(other.address());
        let common_end = (self.address() + self.len).min(other.address() + other.len);
        common_start < common_end
    }

    /// Extends a CRC with the view's bytes. The CRC of no bytes is 0.
    pub fn crc32(self, crc_so_far: u32) -> u32 {
        if self.len == 0 {
            return crc_so_far;
        }
        let mut hasher = crc32fast::Hasher::new_with_initial(crc_so_far);
        self.with_slice(|bytes| hasher.update(bytes));
        hasher.finalize()
    }

    /// Lends the bytes to a library that takes a slice. `read` must not write them through another view.
    #[inline(always)]
    pub(crate) fn with_slice<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        if self.len == 0 {
            return read(&[]);
        }
        // SAFETY: the memory is readable, and a buffer is not written while a call reads it.
        read(unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }

    /// Reads the word at `index`, taking the view as an array of `u64`.
    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        // SAFETY: `slice` checks that the eight bytes are inside the view.
        unsafe { self.slice(index * 8, 8).start.cast::<u64>().read_unaligned() }
    }
}

impl<'a> ViewMut<'a> {
    pub const EMPTY: Self = Self { view: View::EMPTY };

    /// # Safety
    /// `len` bytes at `start` must be writable for as long as the view or a copy of it is used.
    #[inline(always)]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { view: View { start, len, memory: PhantomData } }
    }

    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self { view: View { start: bytes.as_mut_ptr(), len: bytes.len(), memory: PhantomData } }
    }

    #[inline(always)]
    pub fn as_mut_ptr(self) -> *mut u8 {
        self.view.start.cast_mut()
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        Self { view: self.view.slice(offset, len) }
    }

    #[inline(always)]
    pub fn clip(self, offset: usize, len: usize) -> Self {
        Self { view: self.view.clip(offset, len) }
    }

    /// Lends the bytes to a library that takes a slice. `write` must not use them through another view.
    #[inline(always)]
    pub(crate) fn with_mut_slice<T>(self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        if self.is_empty() {
            return write(&mut []);
        }
        // SAFETY: the memory is writable, and nothing else uses a buffer while a call receives into it.
        write(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len()) })
    }

    /// Copies `source` to the start of the view, unless it is there already. The two may overlap.
    #[inline(always)]
    pub fn copy_from(self, source: View) {
        let target = self.slice(0, source.len);
        if target.view.start != source.start {
            // SAFETY: both views cover `source.len` bytes.
            unsafe { copy(source.start, target.as_mut_ptr(), source.len) }
        }
    }

    /// Copies as [`Self::copy_from`] does, but by the given method if there is one and the views do not overlap.
    #[inline(always)]
    pub fn copy_with_method(self, method: Option<CopyMethod>, source: View) {
        let target = self.slice(0, source.len);
        match method {
            // SAFETY: both views cover `source.len` bytes, and they do not overlap.
            Some(method) if !target.overlaps(source) => unsafe {
                method.copy(source.start, target.as_mut_ptr(), source.len)
            },
            _ => target.copy_from(source),
        }
    }

    /// Writes the word at `index`, taking the view as an array of `u64`.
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
        &self.view
    }
}

#[cfg(test)]
mod tests {
    use super::{CopyMethod, View, ViewMut};
    use crate::sys::cache;

    #[test]
    fn each_method_copies_its_bytes_and_no_others() {
        let source: Vec<u8> = (0..600).map(|index| (index % 251) as u8 + 1).collect();
        for method in CopyMethod::ALL {
            for start in 0..cache::LINE_BYTES {
                for len in [0, 1, 63, 64, 65, 128, 517] {
                    let source = &source[3..][..len];
                    let mut expected = [0; 700];
                    expected[start..][..len].copy_from_slice(source);
                    let mut target = [0; 700];
                    ViewMut::of(&mut target[start..]).copy_with_method(Some(method), View::of(source));
                    assert_eq!(target, expected);
                }
            }
        }
    }

    #[test]
    fn a_copy_is_exact_when_the_target_is_about_a_page_ahead() {
        let original: Vec<u8> = (0..12_000).map(|index| (index % 251) as u8).collect();
        for distance in 4090..4140 {
            for len in [2048, 3001, 5000] {
                let mut expected = original.clone();
                expected.copy_within(5..5 + len, 5 + distance);
                let mut memory = original.clone();
                let whole = ViewMut::of(&mut memory);
                whole.slice(5 + distance, len).copy_from(*whole.slice(5, len));
                assert!(memory == expected, "{len} bytes, {distance} apart");
            }
        }
    }
}
