//! Where a call that makes a communicator stores its handle.
#![allow(unsafe_code)]

use super::registry::CommHandle;
use crate::backend::Buffer;
use crate::sys::View;
use std::sync::atomic::{Ordering, fence};

/// A place for a new communicator's handle. It is written when the communicator exists, which can be after the call has
/// returned, and holds [`CommHandle::NULL`] until then and after a failure.
pub struct HandleOutput(Buffer);

impl HandleOutput {
    /// # Safety
    /// `place` must be writable until the call that gets the result is complete. It need not be aligned.
    pub unsafe fn new(place: *mut usize) -> Self {
        // SAFETY: the caller keeps the place valid for as long as the call, and so this value, lives.
        let output = Self(unsafe { Buffer::new(View::from_raw(place.cast(), size_of::<usize>())) });
        output.set(CommHandle::NULL);
        output
    }

    pub(super) fn set(&self, handle: CommHandle) {
        // The callers of a non-blocking split watch the place.
        fence(Ordering::Release);
        self.0.view_mut().set_word(0, handle.0 as u64);
    }
}
