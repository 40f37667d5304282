//! Which thread makes a rank's calls, and which threads sleep on requests.

use super::snapshot::WaitingThread;
use crate::health::RankStatus;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::sync::Mutex;

static REQUEST_WAITS: PerProcess<Mutex<Vec<WaitingThread>>> = PerProcess::new();

/// Returns a number that no other live thread of the process has. It costs no system call.
#[inline]
fn current_thread() -> u64 {
    thread_local! {
        static MARKER: u8 = const { 0 };
    }
    MARKER.with(|marker| std::ptr::from_ref(marker) as u64)
}

/// Records that the current thread makes a call of the rank with this status.
#[inline]
pub fn note_calling_thread(status: &RankStatus) {
    status.activity.set_calling_thread(current_thread());
}

/// Makes room for some waits, so that a wait in the steady state allocates nothing.
pub(super) fn reserve_request_waits() {
    const USUAL_WAITS: usize = 16;
    let _ = lock(REQUEST_WAITS.get()).try_reserve(USUAL_WAITS);
}

/// While this lives, the current thread is known to wait for a request.
pub struct RequestWait {
    wait: WaitingThread,
}

impl RequestWait {
    /// `request` is the number that the snapshots of the request's operations give it.
    pub fn begin(request: u64) -> Self {
        let wait = WaitingThread { thread: current_thread(), request };
        let mut waits = lock(REQUEST_WAITS.get());
        // Without memory, only a warning is lost.
        if waits.try_reserve(1).is_ok() {
            waits.push(wait);
        }
        Self { wait }
    }
}

impl Drop for RequestWait {
    fn drop(&mut self) {
        lock(REQUEST_WAITS.get()).retain(|&wait| wait != self.wait);
    }
}

pub(super) fn request_waits() -> Vec<WaitingThread> {
    lock(REQUEST_WAITS.get()).clone()
}
