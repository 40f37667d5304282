//! The launch barrier, which joins the launches of colocated ranks that have a thread each.
//!
//! If such ranks launched a collective separately, one rank's kernel could wait for another's that is queued behind it,
//! or for a thread that is itself waiting for the device. So each thread leaves its entries at the barrier, and polls.
//! The first thread to find all the entries that it needs removes them, and launches one kernel for all. A launch that
//! needs no other thread skips the barrier, and takes no lock.

use super::gpu::Gpu;
use super::guard::ResourceGuard;
use super::launch::{KernelLaunch, LaunchEntry};
use super::stream::Event;
use crate::error::{Result, ensure, error};
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

/// What one thread leaves at the barrier.
struct Waiter {
    entries: Vec<LaunchEntry>,
    /// This is complete when the thread's streams have reached the launch.
    ready: Event,
    /// The thread that launches for all sets this.
    outcome: OnceLock<Result<()>>,
}

type Waiters = Vec<Arc<Waiter>>;

/// Locks the list that has a GPU's waiters. There are several lists, so that threads on different GPUs do not contend.
fn lock_waiters(gpu: &Gpu) -> MutexGuard<'static, Waiters> {
    const LISTS: usize = 32;
    static WAITERS: PerProcess<[Mutex<Waiters>; LISTS]> = PerProcess::new();
    lock(&WAITERS.get()[gpu.context.ordinal as usize % LISTS])
}

/// The waiters for which one kernel is launched. The first is that of the thread that launches it.
struct SharedLaunch {
    waiters: Waiters,
    entries: Vec<LaunchEntry>,
}

/// A colocated rank that a launch needs, and has no entry for.
struct MissingRank {
    rank: usize,
    guard: Arc<ResourceGuard>,
}

fn entry_of<'a>(entries: &'a [LaunchEntry], guard: &Arc<ResourceGuard>) -> Option<&'a LaunchEntry> {
    entries.iter().find(|entry| Arc::ptr_eq(&entry.guard, guard))
}

fn first_missing_rank(entries: &[LaunchEntry]) -> Option<MissingRank> {
    for entry in entries.iter().filter(|entry| entry.collectives > 0) {
        for colocated in entry.colocated_ranks.iter() {
            if let Some(guard) = colocated.active_guard()
                && entry_of(entries, &guard).is_none()
            {
                return Some(MissingRank { rank: colocated.rank, guard });
            }
        }
    }
    None
}

/// Fails unless colocated ranks have the same number of collectives in the launch. A launch ends only when all its
/// calls have, so it could never serve a collective that one of those ranks makes in a later launch.
fn check_grouped_alike(entries: &[LaunchEntry]) -> Result<()> {
    for entry in entries {
        for colocated in entry.colocated_ranks.iter() {
            let Some(guard) = colocated.active_guard() else { continue };
            let Some(other) = entry_of(entries, &guard) else { continue };
            ensure!(
                other.collectives == entry.collectives,
                InvalidUsage,
                "rank {} has {} collectives in its group, and another rank on the same GPU in this process has {}; such \
                 ranks must group their collectives alike",
                colocated.rank,
                other.collectives,
                entry.collectives
            );
        }
    }
    Ok(())
}

/// A launch that is on its streams already, or that waits at the barrier for other threads.
pub struct PendingLaunch {
    launch: KernelLaunch,
    /// This is `None` once the launch has been made or has failed.
    waiter: Option<Arc<Waiter>>,
    /// While the launch waits, this is one of the ranks that it waits for.
    pub awaited_rank: usize,
}

impl PendingLaunch {
    /// Fails if a launch of these entries needs other threads, since such a launch cannot be captured into a graph.
    pub fn check_capturable(entries: &[LaunchEntry]) -> Result<()> {
        match first_missing_rank(entries) {
            None => Ok(()),
            Some(MissingRank { rank, .. }) => Err(error!(
                InvalidUsage,
                "rank {rank} is on the same GPU in this process, so its call must be captured with this one: in one \
                 group, into one graph"
            )),
        }
    }

    /// Makes the launch at once if it needs no other thread, and otherwise leaves its entries at the barrier.
    pub fn new(launch: KernelLaunch) -> Result<Self> {
        let _current = launch.gpu.context.enter()?;
        let Some(MissingRank { rank, .. }) = first_missing_rank(&launch.entries) else {
            check_grouped_alike(&launch.entries)?;
            launch.enqueue()?;
            return Ok(Self { launch, waiter: None, awaited_rank: 0 });
        };
        launch.wait_for_earlier_work()?;
        let ready = launch.record_ready()?;
        let waiter = Arc::new(Waiter { entries: launch.entries.clone(), ready, outcome: OnceLock::new() });
        lock_waiters(launch.gpu).push(waiter.clone());
        Ok(Self { launch, waiter: Some(waiter), awaited_rank: rank })
    }

    /// Returns whether the launch is on its streams. Only the thread that named those streams may call this.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(own) = self.waiter.clone() else { return Ok(true) };
        if let Some(shared) = self.take_waiters_if_complete(&own) {
            // A launch can block, so the barrier is not locked here.
            let outcome = self.launch_for_all(&shared);
            for waiter in &shared.waiters {
                let _ = waiter.outcome.set(outcome.clone());
            }
        }
        let Some(outcome) = own.outcome.get() else { return Ok(false) };
        self.waiter = None;
        let _current = self.launch.gpu.context.enter()?;
        outcome.clone()?;
        self.launch.make_all_streams_wait()?;
        Ok(true)
    }

    /// Removes from the barrier this thread's waiter and all that it needs. Returns `None`, and removes nothing, if one
    /// of them has yet to come, or if another thread has taken them.
    fn take_waiters_if_complete(&mut self, own: &Arc<Waiter>) -> Option<SharedLaunch> {
        let mut waiters = lock_waiters(self.launch.gpu);
        if !contains(&waiters, own) {
            return None;
        }
        let mut shared = SharedLaunch { waiters: vec![own.clone()], entries: own.entries.clone() };
        while let Some(missing) = first_missing_rank(&shared.entries) {
            self.awaited_rank = missing.rank;
            let other = waiters.iter().find(|waiter| entry_of(&waiter.entries, &missing.guard).is_some())?;
            shared.entries.extend_from_slice(&other.entries);
            shared.waiters.push(other.clone());
        }
        waiters.retain(|waiter| !contains(&shared.waiters, waiter));
        Some(shared)
    }

    fn launch_for_all(&self, shared: &SharedLaunch) -> Result<()> {
        let _current = self.launch.gpu.context.enter()?;
        check_grouped_alike(&shared.entries)?;
        for other in &shared.waiters[1..] {
            self.launch.wait_for(other.ready)?;
        }
        self.launch.launch_for(&shared.entries)
    }

    /// Removes this thread's waiter from the barrier. Returns false if another thread has taken it to launch it.
    fn withdraw(&self, own: &Arc<Waiter>) -> bool {
        let mut waiters = lock_waiters(self.launch.gpu);
        let Some(index) = waiters.iter().position(|waiter| Arc::ptr_eq(waiter, own)) else { return false };
        waiters.remove(index);
        true
    }
}

fn contains(waiters: &[Arc<Waiter>], wanted: &Arc<Waiter>) -> bool {
    waiters.iter().any(|waiter| Arc::ptr_eq(waiter, wanted))
}

impl Drop for PendingLaunch {
    fn drop(&mut self) {
        let Some(own) = self.waiter.clone() else { return };
        if self.withdraw(&own) {
            return;
        }
        // The other thread's launch will poison this thread's outputs, so this thread's streams must wait for it.
        while let Ok(false) = self.poll() {
            std::thread::yield_now();
        }
    }
}
