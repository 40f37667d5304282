//! Memory that gxcl has been given for keeps, and that cards may therefore read in place.
//!
//! A registration holds pages, not addresses. One that outlived its buffer would send what that held before, and report
//! success. So each is made at the first send from a kept buffer, and ends with the keeping.
#![allow(unsafe_code)]

use crate::log;
use crate::sys::process::PerProcess;
use crate::sys::verbs::{Device, Region};
use crate::sys::{View, lock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Of buffers that overlap, this many are looked at.
const NEIGHBOURS: usize = 8;

/// `None` if the device has refused.
type Registration = Option<Arc<Region>>;

struct Buffer {
    len: usize,
    regions: Mutex<Vec<(&'static Device, Registration)>>,
}

/// By address, and a number that tells equal ones apart.
type Key = (usize, u64);

static BUFFERS: PerProcess<Mutex<BTreeMap<Key, Arc<Buffer>>>> = PerProcess::new();

/// While it lives, the same pages stay at the buffer's addresses.
pub struct Kept(Key);

impl Kept {
    pub fn new(address: usize, len: usize) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let key = (address, SERIALS.fetch_add(1, Relaxed));
        lock(BUFFERS.get()).insert(key, Arc::new(Buffer { len, regions: Mutex::default() }));
        Self(key)
    }

    /// The device's registration of a kept buffer that holds all of `part`.
    pub(super) fn region_for(part: View, device: &'static Device) -> Option<Arc<Region>> {
        let holds = |(key, buffer): &(&Key, &Arc<Buffer>)| part.address() - key.0 + part.len() <= buffer.len;
        let buffers = lock(BUFFERS.get());
        let (&(start, _), buffer) = buffers.range(..=(part.address(), u64::MAX)).rev().take(NEIGHBOURS).find(holds)?;
        let buffer = (buffer.clone(), drop(buffers)).0;
        let regions = &mut *lock(&buffer.regions);
        if let Some((_, region)) = regions.iter().find(|it| std::ptr::eq(it.0, device)) {
            return region.clone();
        }
        // SAFETY: only the kernel looks at the addresses, and the card only reads.
        let region = unsafe { device.register(View::from_raw(start as _, buffer.len), false) };
        let log = |cause| {
            let (len, name) = (buffer.len, &device.name);
            log::warn(format_args!(
                "a buffer of {len} bytes is copied for RDMA, since {name} cannot register it: {cause}; see ulimit -l"
            ));
        };
        let region = region.map(Arc::new).map_err(log).ok();
        regions.push((device, region.clone()));
        region
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let buffer = lock(BUFFERS.get()).remove(&self.0);
        drop(buffer);
    }
}
