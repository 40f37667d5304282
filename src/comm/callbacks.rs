//! The thread that runs the completion callbacks of requests, one at a time.
//!
//! A request completes under its communicator's lock. A callback that ran there could not call gxcl, and would hold up
//! every operation of the communicator while it waited for a lock of the program's, such as Python's.

use crate::error::Result;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use crate::sys::thread::Thread;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Callbacks {
    has_thread: Mutex<bool>,
    due: Mutex<VecDeque<Callback>>,
    became_due: Condvar,
    process_is_exiting: AtomicBool,
}

static CALLBACKS: PerProcess<Callbacks> = PerProcess::new();

/// Starts the thread, unless it runs already. It lasts as long as the process.
pub fn ensure_thread() -> Result<()> {
    let callbacks = CALLBACKS.get();
    let mut has_thread = lock(&callbacks.has_thread);
    if !*has_thread {
        Thread::spawn(c"gxcl-callback", || run(callbacks))?.detach();
        *has_thread = true;
    }
    Ok(())
}

/// [`ensure_thread`] must have succeeded.
pub fn schedule(callback: Callback) {
    let callbacks = CALLBACKS.get();
    lock(&callbacks.due).push_back(callback);
    callbacks.became_due.notify_one();
}

/// Starts no further callback, since the program's destructors have freed what those would use.
pub fn stop_for_exit() {
    CALLBACKS.get().process_is_exiting.store(true, Ordering::Release);
}

fn run(callbacks: &Callbacks) {
    loop {
        let woken = callbacks.became_due.wait_while(lock(&callbacks.due), |due| due.is_empty());
        let next = woken.unwrap_or_else(PoisonError::into_inner).pop_front();
        if callbacks.process_is_exiting.load(Ordering::Acquire) {
            // Dropping it could run the program's code too.
            return std::mem::forget(next);
        }
        if let Some(callback) = next {
            // One callback's panic must not cost the later ones their turn.
            let _ = catch_unwind(AssertUnwindSafe(callback));
        }
    }
}
