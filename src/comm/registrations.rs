//! The buffers that a program has registered with a communicator. RDMA can send from those without a copy.

use crate::sys::lock;
use crate::transport::rdma::RegisteredRegion;
use crate::types::FastMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// NCCL has two kinds of registration, whose tokens are not interchangeable. gxcl treats them alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Registration {
    Buffer,
    Window,
}

struct Entry {
    address: usize,
    _region: RegisteredRegion,
}

/// A communicator's registrations, by kind and token.
#[derive(Default)]
pub struct Registrations(Mutex<FastMap<(Registration, usize), Entry>>);

impl Registrations {
    /// Returns a token, which is never 0.
    pub fn add(&self, kind: Registration, address: usize, len: usize) -> usize {
        // There is one count for the process, so that a token of another communicator is refused.
        static NEXT_TOKEN: AtomicUsize = AtomicUsize::new(1 << 12);
        let token = NEXT_TOKEN.fetch_add(1, Relaxed);
        lock(&self.0).insert((kind, token), Entry { address, _region: RegisteredRegion::new(address, len) });
        token
    }

    /// Returns whether there was such a registration.
    pub fn remove(&self, kind: Registration, token: usize) -> bool {
        lock(&self.0).remove(&(kind, token)).is_some()
    }

    pub fn address(&self, kind: Registration, token: usize) -> Option<usize> {
        lock(&self.0).get(&(kind, token)).map(|entry| entry.address)
    }

    /// Ends all registrations, since the program may free its buffers once the communicator has ended.
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
