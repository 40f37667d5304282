//! The batches of a communicator that have been launched or captured, by the number that their kernel announces.

use super::batch::Batch;
use super::device::ResourceGuard;
use crate::sys::lock;
use slab::Slab;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// CUDA graphs share this table with the communicator, so the kernel's memory stays allocated while they can replay.
pub struct BatchTable {
    pub resources: Arc<ResourceGuard>,
    batches: Mutex<Slab<Batch>>,
    captured_count: AtomicUsize,
}

/// A graph's hold on its batch.
pub struct CapturedBatch {
    table: Arc<BatchTable>,
    number: u32,
}

impl BatchTable {
    pub fn new(resources: Arc<ResourceGuard>) -> Self {
        Self { resources, batches: Mutex::default(), captured_count: AtomicUsize::new(0) }
    }

    /// Returns the batch's number.
    pub fn insert(&self, batch: Batch) -> u32 {
        lock(&self.batches).insert(batch) as u32
    }

    /// Keeps a captured batch in the table until the result is dropped.
    pub fn hold(self: &Arc<Self>, number: u32) -> CapturedBatch {
        self.captured_count.fetch_add(1, SeqCst);
        CapturedBatch { table: self.clone(), number }
    }

    /// Whether any graph can still replay a batch.
    pub fn has_captured_batches(&self) -> bool {
        self.captured_count.load(SeqCst) > 0
    }

    /// The batch to run for an announcement.
    pub fn take(&self, number: u32) -> Option<Batch> {
        let mut batches = lock(&self.batches);
        let batch = batches.get_mut(number as usize)?;
        Some(if batch.is_captured { batch.replay() } else { batches.remove(number as usize) })
    }

    /// Gives up on every batch, since the proxy thread has stopped. Operations of other communicators may wait for
    /// them.
    pub fn abandon_all(&self) {
        let mut batches = lock(&self.batches);
        for operation in batches.iter().flat_map(|(_, batch)| &batch.operations) {
            if let Some(node) = &operation.dependencies {
                node.abandon();
            }
        }
        let uncaptured: Vec<_> =
            batches.iter().filter(|(_, batch)| !batch.is_captured).map(|(number, _)| number).collect();
        let dropped: Vec<_> = uncaptured.into_iter().map(|number| batches.remove(number)).collect();
        // A split holds another communicator's resources, which are better freed without the lock.
        drop(batches);
        drop(dropped);
    }
}

impl Drop for CapturedBatch {
    fn drop(&mut self) {
        lock(&self.table.batches).try_remove(self.number as usize);
        self.table.captured_count.fetch_sub(1, SeqCst);
    }
}
