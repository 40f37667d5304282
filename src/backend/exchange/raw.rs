//! A payload as the C API describes it. These structs have the layouts of their counterparts in `gxcl.h`.

use crate::sys::ViewMut;
use std::mem::offset_of;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawPart {
    pub data: *const u8,
    pub bytes: usize,
    /// Points to the offset at which each chunk of a bulk part ends.
    pub chunk_ends: *const usize,
    /// The number of chunks, which is 0 for an early part.
    pub chunks: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawPayload {
    /// NULL means that there is no payload, which differs from a payload of no parts.
    pub parts: *const RawPart,
    pub count: usize,
}

impl RawPart {
    /// Writes this as element `index` of an array.
    pub(super) fn write_to(self, array: ViewMut, index: usize) {
        let element = array.slice(index * size_of::<Self>(), size_of::<Self>());
        set_field(element, offset_of!(Self, data), self.data as usize);
        set_field(element, offset_of!(Self, bytes), self.bytes);
        set_field(element, offset_of!(Self, chunk_ends), self.chunk_ends as usize);
        set_field(element, offset_of!(Self, chunks), self.chunks);
    }
}

impl RawPayload {
    pub const NOTHING: Self = Self { parts: std::ptr::null(), count: 0 };

    /// Writes this as element `index` of an array.
    pub(super) fn write_to(self, array: ViewMut, index: usize) {
        let element = array.slice(index * size_of::<Self>(), size_of::<Self>());
        set_field(element, offset_of!(Self, parts), self.parts as usize);
        set_field(element, offset_of!(Self, count), self.count);
    }
}

fn set_field(element: ViewMut, offset: usize, value: usize) {
    element.set_word(offset / size_of::<u64>(), value as u64);
}
