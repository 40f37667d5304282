//! Reading and writing NCCL's size-prefixed structs.

use crate::error::{Result, ensure};
use std::ffi::c_uint;
use std::mem::offset_of;

/// Marks a struct that came from its initializer.
pub const GXCL_API_MAGIC: c_uint = 0xcafe_beef;

/// The fields that every such struct starts with.
#[repr(C)]
struct Head {
    size: usize,
    magic: c_uint,
    version: c_uint,
}

/// One of NCCL's structs that start with their size, the magic number and a version. Only the bytes that it declares are
/// used, so it may be older or newer than ours.
pub(super) struct Versioned {
    start: *mut u8,
    size: usize,
}

impl Versioned {
    pub const HEAD: usize = size_of::<Head>();

    /// `None` for NULL. It must have at least `smallest_size` bytes.
    ///
    /// # Safety
    /// Unless it is NULL, `start` must be valid for as many bytes as its first word says, and as long as the result.
    pub unsafe fn new<T>(start: *const T, smallest_size: usize, initializer: &str) -> Result<Option<Self>> {
        if start.is_null() {
            return Ok(None);
        }
        // SAFETY: every version starts with its size.
        let found = Self { start: start.cast_mut().cast(), size: unsafe { start.cast::<usize>().read_unaligned() } };
        let is_initialized = found.size >= smallest_size && found.get(offset_of!(Head, magic)) == Some(GXCL_API_MAGIC);
        ensure!(is_initialized, InvalidArgument, "the struct did not start from {initializer}, or NCCL's like it");
        Ok(Some(found))
    }

    /// The field at `offset`, an integer or a pointer, unless the caller's version lacks it.
    pub fn get<T: Copy>(&self, offset: usize) -> Option<T> {
        // SAFETY: see `new`.
        (offset + size_of::<T>() <= self.size).then(|| unsafe { self.start.add(offset).cast::<T>().read_unaligned() })
    }

    /// Zeroes all fields after the head, those of newer versions too.
    pub fn clear(&self) {
        // SAFETY: see `new`.
        unsafe { self.start.add(Self::HEAD).write_bytes(0, self.size.saturating_sub(Self::HEAD)) }
    }

    pub fn set<T>(&self, offset: usize, value: T) {
        if offset + size_of::<T>() <= self.size {
            // SAFETY: see `new`.
            unsafe { self.start.add(offset).cast::<T>().write_unaligned(value) }
        }
    }
}
