//! Host memory that transports can use without a copy.
#![allow(unsafe_code)]

use super::communicator::Communicator;
use super::element::Element;
use crate::error::{Result, error};
use crate::raw::{self, CommHandle, Registration};
use std::ops::{Deref, DerefMut};

/// Memory that the ranks of this host read in place in large collectives, from `gxclHostAlloc`. It derefs to a slice.
///
/// ```
/// let mut values = gxcl::HostBuffer::<f32>::zeroed(1 << 20)?;
/// values[0] = 1.0;
/// # Ok::<(), gxcl::Error>(())
/// ```
#[derive(Debug)]
pub struct HostBuffer<T> {
    start: *mut T,
    len: usize,
}

// SAFETY: it owns its elements, as a vector does.
unsafe impl<T: Send> Send for HostBuffer<T> {}
// SAFETY: it owns its elements, as a vector does.
unsafe impl<T: Sync> Sync for HostBuffer<T> {}

impl<T: Element> HostBuffer<T> {
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes = bytes.ok_or_else(|| error!(InvalidArgument, "{len} elements are more than memory can hold"))?;
        Ok(Self { start: raw::host_alloc(bytes)?.cast(), len })
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned to a page and holds `len` elements, and zero is a value of each.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`. Peers map the memory only to read it.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T> Drop for HostBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: every call that used the memory has borrowed this value.
        let _ = unsafe { raw::host_free(self.start.cast()) };
    }
}

/// Memory that RDMA sends from in place, from [`Communicator::register`]. It derefs to a slice.
#[derive(Debug)]
pub struct RegisteredBuffer<T> {
    values: Box<[T]>,
    comm: CommHandle,
    /// It is 0 for an empty buffer.
    token: usize,
}

impl Communicator {
    /// Registers memory for RDMA. The result owns it, so that it cannot be freed while it is registered.
    pub fn register<T: Element>(&self, values: impl Into<Box<[T]>>) -> Result<RegisteredBuffer<T>> {
        let values = values.into();
        let token = match size_of_val(&*values) {
            0 => 0,
            // SAFETY: the result deregisters the memory before it frees it.
            bytes => unsafe { self.handle.register_memory(Registration::Buffer, values.as_ptr() as usize, bytes) }?,
        };
        Ok(RegisteredBuffer { values, comm: self.handle, token })
    }
}

impl<T> Deref for RegisteredBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for RegisteredBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

impl<T> Drop for RegisteredBuffer<T> {
    fn drop(&mut self) {
        // An error means that the communicator has ended, and its registrations with it.
        let _ = self.comm.deregister_memory(Registration::Buffer, self.token);
    }
}
