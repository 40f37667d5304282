//! A thread that its owner can wake, and that does not outlive its owner.

use super::channel::Channel;
use super::spawn::Thread;
use crate::error::Result;
use std::ffi::CStr;
use std::sync::Arc;

/// Dropping this wakes the thread and waits for it to end, so the thread must then have a reason to return.
pub struct WorkerThread {
    /// A value in this channel wakes the thread.
    pub wake_up: Arc<Channel<()>>,
    /// The drop takes the handle out, to join the thread.
    thread: Option<Thread>,
}

impl WorkerThread {
    /// Starts a thread that runs `body`, which gets the channel to sleep on.
    pub fn spawn(name: &'static CStr, body: impl FnOnce(&Channel<()>) + Send + 'static) -> Result<Self> {
        let wake_up = Arc::new(Channel::default());
        let wake_up_for_thread = wake_up.clone();
        let thread = Thread::spawn(name, move || body(&wake_up_for_thread))?;
        Ok(Self { wake_up, thread: Some(thread) })
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        self.wake_up.put(());
        if let Some(thread) = self.thread.take() {
            thread.join();
        }
    }
}
