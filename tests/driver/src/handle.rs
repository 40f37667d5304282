//! The handles of contexts, streams, events and the rest.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A handle is a key in a table and not a pointer, so every use of one can be checked.
pub type Handle = usize;

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x10_0000);
    NEXT.fetch_add(16, SeqCst)
}
