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
    /// How many launches graphs hold, and how many of those are proxied.
    captured_launches: AtomicUsize,
    captured_batches: AtomicUsize,
}

/// A graph's hold on the resources of its launch, and on the batch if the launch is proxied.
pub struct CapturedLaunch {
    table: Arc<BatchTable>,
    batch_number: Option<u32>,
}

impl BatchTable {
    pub fn new(resources: Arc<ResourceGuard>) -> Self {
        Self {
            resources,
            batches: Mutex::default(),
            captured_launches: AtomicUsize::new(0),
            captured_batches: AtomicUsize::new(0),
        }
    }

    /// Returns the batch's number.
    pub fn insert(&self, batch: Batch) -> u32 {
        lock(&self.batches).insert(batch) as u32
    }

    /// Counts a captured launch, and keeps its batch in the table, until the result is dropped.
    pub fn hold(self: &Arc<Self>, batch_number: Option<u32>) -> CapturedLaunch {
        self.captured_launches.fetch_add(1, SeqCst);
        self.captured_batches.fetch_add(batch_number.is_some().into(), SeqCst);
        CapturedLaunch { table: self.clone(), batch_number }
    }

    /// Whether any graph can still replay a launch.
    pub fn has_captured_launches(&self) -> bool {
        self.captured_launches.load(SeqCst) > 0
    }

    /// Whether any graph can still replay a batch.
    pub fn has_captured_batches(&self) -> bool {
        self.captured_batches.load(SeqCst) > 0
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

impl Drop for CapturedLaunch {
    fn drop(&mut self) {
        if let Some(number) = self.batch_number {
            lock(&self.table.batches).try_remove(number as usize);
            self.table.captured_batches.fetch_sub(1, SeqCst);
        }
        self.table.captured_launches.fetch_sub(1, SeqCst);
    }
}
