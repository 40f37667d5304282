//! The handles of objects other than communicators. A handle is a table index with a serial number, not a pointer, so a
//! stale or foreign one is refused without being followed.

use crate::error::{Error, Result, error};
use crate::sys::lock;
use crate::sys::process::PerProcess;
use slab::Slab;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The serial number is the upper half of a handle. Its top bit is always set, which keeps it clear of pointers.
const SERIAL_SHIFT: u32 = 32;
const SERIAL_MARK: u32 = 1 << 31;

/// There is one count for all kinds, so that a handle of one kind is refused as another.
static NEXT_SERIAL: AtomicU32 = AtomicU32::new(0);

/// `T` is cheap to clone, such as an `Arc`, since a call works on its own clone without the table's lock.
pub struct Handles<T: 'static> {
    /// What the objects are called in messages.
    noun: &'static str,
    live: PerProcess<Mutex<Slab<Entry<T>>>>,
}

struct Entry<T> {
    handle: usize,
    object: T,
}

fn index_of(handle: usize) -> usize {
    handle % (1 << SERIAL_SHIFT)
}

impl<T: Clone + Send + Sync> Handles<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, live: PerProcess::new() }
    }

    pub fn insert<Opaque>(&self, object: T) -> *mut Opaque {
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed) | SERIAL_MARK;
        let mut live = lock(self.live.get());
        let handle = ((serial as usize) << SERIAL_SHIFT) + live.vacant_key();
        live.insert(Entry { handle, object });
        std::ptr::without_provenance_mut(handle)
    }

    pub fn get<Opaque>(&self, handle: *mut Opaque) -> Result<T> {
        match lock(self.live.get()).get(index_of(handle.addr())) {
            Some(entry) if entry.handle == handle.addr() => Ok(entry.object.clone()),
            _ => Err(self.unknown(handle.addr())),
        }
    }

    /// NULL is accepted.
    pub fn remove<Opaque>(&self, handle: *mut Opaque) -> Result<()> {
        let index = index_of(handle.addr());
        let mut live = lock(self.live.get());
        if live.get(index).is_none_or(|entry| entry.handle != handle.addr()) {
            return if handle.is_null() { Ok(()) } else { Err(self.unknown(handle.addr())) };
        }
        let removed = live.remove(index);
        // Freeing the object can take long, so it is done without the lock.
        drop(live);
        drop(removed);
        Ok(())
    }

    fn unknown(&self, handle: usize) -> Error {
        match handle {
            0 => error!(InvalidArgument, "the {} is NULL", self.noun),
            _ => error!(InvalidArgument, "{handle:#x} is no {} of this process, or has been freed", self.noun),
        }
    }
}
