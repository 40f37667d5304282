//! The result of a request, which the threads that complete its operations share with those that wait for it.

use crate::error::{Error, Result};
use crate::sys::lock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Runs under a communicator's lock, so it must not block or call gxcl.
type Notification = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Default)]
pub struct Completion {
    /// The handles of the communicators that have the operations. A waiting thread polls those.
    pub communicators: Vec<usize>,
    /// How many clones of the request exist.
    pub request_count: AtomicUsize,
    /// Lets a waiting thread spin without taking the mutex.
    is_done: AtomicBool,
    state: Mutex<State>,
    done: Condvar,
}

#[derive(Default)]
struct State {
    unfinished_operations: usize,
    first_error: Option<Error>,
    notifications: Vec<Notification>,
    sleeping_threads: usize,
}

impl State {
    fn result(&self) -> Result<()> {
        match &self.first_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl Completion {
    /// Prepares it for a request of one or more operations.
    pub fn reset(&mut self, operations: usize) {
        self.communicators.clear();
        self.request_count = AtomicUsize::new(1);
        self.is_done = AtomicBool::new(false);
        self.state = Mutex::new(State { unfinished_operations: operations, ..State::default() });
    }

    /// Returns a number that no other outstanding request has.
    pub fn id(&self) -> u64 {
        std::ptr::from_ref(self) as u64
    }

    pub fn is_done(&self) -> bool {
        self.is_done.load(Ordering::Acquire)
    }

    pub fn unfinished_operations(&self) -> usize {
        lock(&self.state).unfinished_operations
    }

    /// The first error among the operations that have ended.
    pub fn result(&self) -> Result<()> {
        lock(&self.state).result()
    }

    /// Notes that one operation has ended, and has let go of its buffers.
    pub(super) fn finish_operation(&self, result: Result<()>) {
        let mut state = lock(&self.state);
        if let Err(error) = result {
            state.first_error.get_or_insert(error);
        }
        state.unfinished_operations -= 1;
        if state.unfinished_operations > 0 {
            return;
        }
        self.is_done.store(true, Ordering::Release);
        if state.sleeping_threads > 0 {
            self.done.notify_all();
        }
        for notification in std::mem::take(&mut state.notifications) {
            notification(state.result());
        }
    }

    /// Runs `notification` when the request is done, or at once if it is.
    pub fn notify_when_done(&self, notification: Notification) {
        let mut state = lock(&self.state);
        if state.unfinished_operations == 0 {
            notification(state.result());
        } else {
            state.notifications.push(notification);
        }
    }

    /// Sleeps until the request is done, at most for `limit`.
    pub fn sleep(&self, limit: Duration) {
        let mut state = lock(&self.state);
        state.sleeping_threads += 1;
        let woken = self.done.wait_timeout_while(state, limit, |state| state.unfinished_operations > 0);
        let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
        state.sleeping_threads -= 1;
    }
}
