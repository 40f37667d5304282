//! Handles of the objects other than communicators. Each is a serial number, so a stale or foreign one is refused.

use crate::error::{Error, Result, error};
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// For all kinds. It starts clear of small integers and of pointers.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0x6779 << 48);

pub struct Handles<T: 'static> {
    noun: &'static str,
    live: PerProcess<Mutex<BTreeMap<usize, Arc<T>>>>,
}

impl<T: Send + Sync> Handles<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, live: PerProcess::new() }
    }

    pub fn insert<Opaque>(&self, object: T) -> *mut Opaque {
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed);
        lock(self.live.get()).insert(serial, Arc::new(object));
        std::ptr::without_provenance_mut(serial)
    }

    pub fn get<Opaque>(&self, handle: *mut Opaque) -> Result<Arc<T>> {
        lock(self.live.get()).get(&handle.addr()).cloned().ok_or_else(|| self.unknown(handle.addr()))
    }

    /// NULL is accepted.
    pub fn remove<Opaque>(&self, handle: *mut Opaque) -> Result<()> {
        let object = lock(self.live.get()).remove(&handle.addr());
        if object.is_some() || handle.is_null() { Ok(()) } else { Err(self.unknown(handle.addr())) }
    }

    fn unknown(&self, serial: usize) -> Error {
        match serial {
            0 => error!(InvalidArgument, "the {} is NULL", self.noun),
            _ => error!(InvalidArgument, "{serial:#x} is no {} of this process, or has been freed", self.noun),
        }
    }
}
