//! The buffers that a call borrows.

use super::element::Element;
use crate::error::{Result, ensure};
use crate::raw::Counts;
use std::marker::PhantomData;
use std::ops::Range;

/// Where a buffer is, which decides which calls may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Host,
    Device,
}

/// A buffer without its lifetime.
#[derive(Debug)]
pub(super) struct RawBuffer<T> {
    pub start: *mut T,
    pub len: usize,
    pub location: Location,
    /// The id of the one group that may use it, if several of its calls can.
    pub group: Option<u64>,
}

impl<T> Clone for RawBuffer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for RawBuffer<T> {}

impl<T> RawBuffer<T> {
    pub fn host(start: *mut T, len: usize) -> Self {
        Self { start, len, location: Location::Host, group: None }
    }

    /// # Panics
    /// If the range is not within the buffer.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is not within {} elements", self.len);
        Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self }
    }
}

/// A buffer that a call reads. Slices, arrays, vectors, [`GroupBuffer`]s and device buffers convert into it.
#[derive(Debug)]
pub struct Input<'a, T>(pub(super) RawBuffer<T>, pub(super) PhantomData<&'a ()>);

/// A buffer that a call writes. Mutable slices, arrays, vectors, [`GroupBuffer`]s and device buffers convert into it.
#[derive(Debug)]
pub struct Output<'a, T>(pub(super) RawBuffer<T>, pub(super) PhantomData<&'a ()>);

/// A buffer that several calls of one group read and write. [`Group::share`](super::Group::share) makes it.
///
/// Rust lets only one call borrow a buffer mutably. This can be copied instead, since gxcl itself orders the calls.
#[derive(Debug)]
pub struct GroupBuffer<'a, T>(pub(super) RawBuffer<T>, pub(super) PhantomData<&'a ()>);

impl<T> Clone for GroupBuffer<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GroupBuffer<'_, T> {}

impl<T> GroupBuffer<'_, T> {
    /// A part of the buffer, such as a rank's own block in a call that is in place.
    ///
    /// # Panics
    /// If the range is not within the buffer.
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range), PhantomData)
    }
}

impl<'a, T: Element> From<&'a [T]> for Input<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self(RawBuffer::host(values.as_ptr().cast_mut(), values.len()), PhantomData)
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Input<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Input<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<GroupBuffer<'a, T>> for Input<'a, T> {
    fn from(buffer: GroupBuffer<'a, T>) -> Self {
        Self(buffer.0, PhantomData)
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a, T> {
    fn from(values: &'a mut [T]) -> Self {
        Self(RawBuffer::host(values.as_mut_ptr(), values.len()), PhantomData)
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for Output<'a, T> {
    fn from(values: &'a mut [T; N]) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for Output<'a, T> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<GroupBuffer<'a, T>> for Output<'a, T> {
    fn from(buffer: GroupBuffer<'a, T>) -> Self {
        Self(buffer.0, PhantomData)
    }
}

/// Where each rank's block is in a buffer, for the collectives with variable counts. Both are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    counts: &'a [usize],
    displacements: Option<&'a [usize]>,
}

impl<'a> Blocks<'a> {
    /// The blocks follow each other in the order of the ranks.
    pub fn packed(counts: &'a [usize]) -> Self {
        Self { counts, displacements: None }
    }

    /// Rank r's block has `counts[r]` elements, and starts at element `displacements[r]`.
    pub fn at(counts: &'a [usize], displacements: &'a [usize]) -> Self {
        Self { counts, displacements: Some(displacements) }
    }

    /// Fails unless there is a block for each rank, and all lie within a buffer of `len` elements. The result is for
    /// [`crate::raw`], and points into the same arrays.
    pub fn check(self, ranks: usize, len: usize) -> Result<Counts> {
        for array in std::iter::once(self.counts).chain(self.displacements) {
            let given = array.len();
            ensure!(given == ranks, InvalidArgument, "there are {given} blocks for {ranks} ranks; give one for each");
        }
        let mut packed_start = 0usize;
        for (rank, &count) in self.counts.iter().enumerate() {
            let start = self.displacements.map_or(packed_start, |displacements| displacements[rank]);
            ensure!(
                count == 0 || start.checked_add(count).is_some_and(|end| end <= len),
                InvalidArgument,
                "the block of rank {rank}, {count} elements from {start} on, does not fit in a buffer of {len}"
            );
            packed_start = packed_start.saturating_add(count);
        }
        let displacements = self.displacements.map_or(std::ptr::null(), <[usize]>::as_ptr);
        Ok(Counts { counts: self.counts.as_ptr(), displacements })
    }

    /// Fails unless a buffer of `len` elements is exactly this rank's block. [`Self::check`] must have passed.
    pub fn check_own_block(self, rank: usize, len: usize) -> Result<()> {
        let count = self.counts[rank];
        ensure!(count == len, InvalidArgument, "this rank's count is {count}, but its block has {len} elements");
        Ok(())
    }
}
