//! A named range in a rank's timeline.

use crate::raw::CommHandle;
use std::marker::PhantomData;

/// Ends its range when it is dropped. It comes from [`Communicator::range`](crate::Communicator::range).
#[must_use = "the range ends when this is dropped"]
#[derive(Debug)]
pub struct TimelineRange<'comm> {
    handle: &'comm CommHandle,
    /// A range belongs to the thread that has started it.
    _not_send: PhantomData<*const ()>,
}

impl<'comm> TimelineRange<'comm> {
    pub(super) fn start(handle: &'comm CommHandle, name: &str) -> Self {
        // An error means that the communicator has been aborted, and so has no timeline any more.
        let _ = handle.push_range(name);
        Self { handle, _not_send: PhantomData }
    }
}

impl Drop for TimelineRange<'_> {
    fn drop(&mut self) {
        let _ = self.handle.pop_range();
    }
}
