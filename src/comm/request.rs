//! Requests: the handles of groups that go on after the call that has ended them.

use super::callbacks;
use super::info::CommInfo;
use super::registry::{CommHandle, Waiter};
use crate::backend::Completion;
use crate::backend::wait::{Backoff, Pause, WaitStyle};
use crate::error::Result;
use crate::health::deadlock::RequestWait;
use crate::sys::interrupt::{self, InterruptChecks};
use crate::sys::process::PerProcess;
use crate::sys::{clock, lock};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The completions of requests that have ended are reused, so that the steady state allocates nothing.
static SPARES: PerProcess<Mutex<VecDeque<Arc<Completion>>>> = PerProcess::new();
const MAX_SPARES: usize = 4096;
/// The deadlock search hears only of waits whose limit is at least this. A shorter wait soon ends by itself.
const LONG_WAIT: Duration = Duration::from_secs(2);

/// A group that is under way. Any thread may test it or wait for it, and it advances even if none does.
///
/// Dropping it neither waits nor cancels, so the group's buffers stay in use until it is done.
pub struct Request(Option<Arc<Completion>>);

impl Request {
    /// A request that was complete before it had a handle.
    pub(super) const DONE: Self = Self(None);

    /// Returns the request, and the completion that each of its operations must report to.
    pub(super) fn new(operations: usize, communicators: &[CommHandle]) -> (Self, Arc<Completion>) {
        let mut spare = take_spare().unwrap_or_default();
        let completion = Arc::get_mut(&mut spare).expect("it has no other owner");
        completion.reset(operations);
        completion.communicators.extend(communicators.iter().map(|handle| handle.0));
        (Self(Some(spare.clone())), spare)
    }

    /// Whether the group is done. Unlike [`Self::test`], this makes no progress.
    pub fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(|completion| completion.is_done())
    }

    /// The group's result, if it is done. This makes what progress it can, and never waits.
    pub fn test(&self) -> Option<Result<()>> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Waits until the group is done, and returns its result. That is the first error of any of its calls.
    pub fn wait(&self) -> Result<()> {
        loop {
            if let Some(result) = self.wait_timeout(Duration::MAX) {
                return result;
            }
        }
    }

    /// [`Self::wait`], which returns `None` if the group is not done within `limit`.
    pub fn wait_timeout(&self, limit: Duration) -> Option<Result<()>> {
        let Some(completion) = &self.0 else { return Some(Ok(())) };
        if !completion.is_done() {
            let mut interrupts = InterruptChecks::default();
            let mut counted_wait = None;
            let time_left = poll_while_busy(completion, limit, &mut interrupts, &mut counted_wait);
            if !time_left.is_zero() && !completion.is_done() {
                sleep(completion, time_left, &mut interrupts);
            }
        }
        completion.is_done().then(|| completion.result())
    }

    /// Runs `callback` with the group's result once it is done.
    ///
    /// All callbacks of the process run on one thread of gxcl's, so one that blocks delays the others. It may call gxcl.
    pub fn on_completion(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        callbacks::ensure_thread()?;
        let schedule = move |result| callbacks::schedule(Box::new(move || callback(result)));
        let Some(completion) = &self.0 else {
            schedule(Ok(()));
            return Ok(());
        };
        completion.notify_when_done(Box::new(schedule));
        // Nobody may be going to wait, so the background threads must take over now. Dropping a waiter wakes them.
        let mut waiter = Waiter::new(&completion.communicators);
        waiter.hands_over_now = !completion.is_done();
        drop(waiter);
        Ok(())
    }
}

/// Tells a request's communicators that a thread waits for it, so that their counters time its sends and receives.
struct CountedWait<'a>(&'a Completion);

impl<'a> CountedWait<'a> {
    fn begin(completion: &'a Completion) -> Self {
        let wait = Self(completion);
        for info in wait.communicators() {
            info.shared.request_waiters.fetch_add(1, Relaxed);
        }
        wait
    }

    /// Leaves out those that have ended.
    fn communicators(&self) -> impl Iterator<Item = Arc<CommInfo>> {
        self.0.communicators.iter().filter_map(|&handle| CommHandle(handle).info().ok())
    }
}

impl Drop for CountedWait<'_> {
    fn drop(&mut self) {
        for info in self.communicators() {
            info.shared.request_waiters.fetch_sub(1, Relaxed);
        }
    }
}

/// Polls the request's communicators until it is done, the time is up, or nothing has moved for so long that the thread
/// should sleep. The background threads then take over. Returns what is left of `limit`, which is nothing after an
/// interrupt. It sets `counted_wait` once spinning has not been enough.
fn poll_while_busy<'a>(
    completion: &'a Completion,
    limit: Duration,
    interrupts: &mut InterruptChecks,
    counted_wait: &mut Option<CountedWait<'a>>,
) -> Duration {
    let mut waiter = Waiter::new(&completion.communicators);
    let start = (limit != Duration::MAX).then(clock::now);
    let mut backoff = Backoff::default();
    loop {
        let mut moved = false;
        // This stays `None` if other threads hold every lock. They are polling then, so this thread yields.
        let mut style = None;
        for mut state in waiter.lock_each() {
            state.check_stall_if_due();
            moved |= state.poll();
            style = Some(state.wait_style().and(style.unwrap_or(WaitStyle::Sleep)));
        }
        let time_left = start.map_or(limit, |start| limit.saturating_sub(clock::now() - start));
        if completion.is_done() || time_left.is_zero() {
            return time_left;
        }
        if moved {
            if interrupts.is_interrupted() {
                return Duration::ZERO;
            }
            backoff.reset();
            continue;
        }
        let pause = backoff.next(|| style.unwrap_or(WaitStyle::Yield));
        if !matches!(pause, Pause::Spin) {
            counted_wait.get_or_insert_with(|| CountedWait::begin(completion));
        }
        match pause {
            Pause::Spin => std::hint::spin_loop(),
            Pause::Yield => std::thread::yield_now(),
            Pause::Sleep(_) => {
                waiter.hands_over_now = true;
                return time_left;
            }
        }
    }
}

/// Sleeps until the request is done, the time is up, or the program interrupts the wait.
fn sleep(completion: &Completion, limit: Duration, interrupts: &mut InterruptChecks) {
    let _known_to_deadlock_search = (limit >= LONG_WAIT).then(|| RequestWait::begin(completion.id()));
    let start = clock::now();
    while !completion.is_done() && !interrupts.is_interrupted() {
        let time_left = limit.saturating_sub(clock::now() - start);
        if time_left.is_zero() {
            return;
        }
        completion.sleep(interrupt::limit_sleep(time_left));
    }
}

/// Takes the oldest spare, unless the thread that has completed it has yet to let go of it.
fn take_spare() -> Option<Arc<Completion>> {
    let mut spares = lock(SPARES.get());
    let is_unshared = Arc::strong_count(spares.front()?) == 1;
    if is_unshared { spares.pop_front() } else { None }
}

impl Clone for Request {
    fn clone(&self) -> Self {
        if let Some(completion) = &self.0 {
            completion.request_count.fetch_add(1, Relaxed);
        }
        Self(self.0.clone())
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let Some(completion) = self.0.take() else { return };
        let is_last_clone = completion.request_count.fetch_sub(1, Relaxed) == 1;
        if is_last_clone && completion.is_done() {
            let mut spares = lock(SPARES.get());
            if spares.len() < MAX_SPARES {
                spares.push_back(completion);
            }
        }
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("is_done", &self.is_done()).finish()
    }
}
