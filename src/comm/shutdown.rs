//! Ending a communicator: destroy, abort, revoke, and the exit of a process that has done none of those.
#![allow(unsafe_code)]

use super::callbacks;
use super::registry::{CommHandle, Guard, Retired};
use super::state::{Phase, State, exchange_is_open};
use crate::error::{Error, Result, error};
use crate::sys::thread::Thread;
use crate::sys::{Deadline, lock};
use crate::transport::ExitReason;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long an abort waits for a call on a device communicator to leave.
const GPU_CALL_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn init_is_incomplete() -> Error {
    error!(InvalidUsage, "init is not complete; wait for it, or abort the communicator")
}

impl CommHandle {
    /// Frees the communicator. It is refused while a call is under way.
    ///
    /// It fails the receives that no message has matched. It waits for the other requests and for the network to take what
    /// was sent, each at most for the liveness timeout, and for the calls that are on streams.
    pub fn destroy(self) -> Result<()> {
        let info = self.info()?;
        // On a communicator that has failed, any call is on its way out.
        let guard = if info.shared.has_failed() { None } else { Some(self.finish_operations()?) };
        // `retire` sets the abort flag. The lock is held across it, so that no poller reports this destroy as an abort.
        let retired = self.retire()?;
        drop(guard);
        free(retired, ExitReason::Destroyed);
        if let Some(device) = info.device {
            device.release_unused_memory();
        }
        Ok(())
    }

    fn finish_operations(self) -> Result<Guard> {
        let mut guard = self.lock_for_call()?;
        if guard.phase == Phase::InExchange {
            return Err(guard.shared.with_rank_context(exchange_is_open()));
        }
        if !guard.queue.is_empty() {
            finish_requests(&mut guard);
        }
        if !guard.shared.has_failed() {
            guard.backend.wait_for_streams();
        }
        Ok(guard)
    }

    /// Frees the communicator without waiting for its peers. Every operation ends with an error, and has let go of its
    /// buffers when this returns, unless a call is stuck in the GPU's driver. Any thread may call it.
    pub fn abort(self) -> Result<()> {
        let has_gpu = self.info()?.device.is_some();
        let retired = self.retire()?;
        // A call can be stuck in the driver, behind a kernel that only the program's next abort would free.
        if has_gpu && !retired.is_free_within(GPU_CALL_LIMIT) {
            abort_in_background(retired);
        } else {
            free(retired, ExitReason::Aborted);
        }
        Ok(())
    }

    /// Like [`Self::abort`], but the communicator stays, and can be shrunk or split.
    pub fn revoke(self) -> Result<()> {
        let info = self.info()?;
        let shared = &info.shared;
        info.check_reconfigurable().map_err(|refusal| shared.with_rank_context(refusal))?;
        shared.fabric().ok_or_else(|| shared.with_rank_context(init_is_incomplete()))?;
        shared.revoke();
        if let (Some(mut guard), Err(revocation)) = (self.lock_when_free(), shared.check()) {
            guard.fail_and_tell_peers(revocation);
            guard.backend.wait_for_streams();
        }
        Ok(())
    }
}

fn finish_requests(state: &mut State) {
    let limit = state.shared.timeouts().shutdown_limit();
    let mut deadline = Deadline::after(Some(limit));
    // A message that has arrived still gets its receive.
    while state.poll() && !deadline.has_passed() {}
    if state.phase != Phase::Failed {
        state.backend.cancel_receives(&mut state.queue);
    }
    state.drive_until(|state| state.queue.is_empty() || deadline.has_passed());
    if let Some(unfinished) = state.queue.describe_any_operation() {
        let rank = state.shared.rank;
        let millis = limit.as_millis();
        state.fail_and_tell_peers(error!(
            Timeout,
            "rank {rank} destroyed its communicator, and {unfinished} was still not complete {millis} ms later; wait for \
             every request before the destroy"
        ));
    }
}

/// Finishes an abort on a thread of its own, or on this one if no thread can be started.
fn abort_in_background(retired: Retired) {
    let unfinished = Arc::new(Mutex::new(Some(retired)));
    let finish = move || {
        if let Some(retired) = lock(&unfinished).take() {
            free(retired, ExitReason::Aborted);
        }
    };
    match Thread::spawn(c"gxcl-abort", finish.clone()) {
        Ok(thread) => thread.detach(),
        Err(_) => finish(),
    }
}

fn free(retired: Retired, reason: ExitReason) {
    let is_aborted = matches!(reason, ExitReason::Aborted);
    let mut state = retired.take_state(|state| {
        if is_aborted && let Some(fabric) = state.shared.fabric() {
            // This ends the rendezvous of any child too.
            fabric.is_aborted.store(true, Relaxed);
        }
        state.shut_down(&reason, error!(InvalidUsage, "the communicator was destroyed"));
    });
    if is_aborted {
        state.backend.wait_for_streams();
    }
    let background_thread = lock(&state.info.background_thread).take();
    if let Some(thread) = background_thread {
        state.shared.wake_background_thread();
        thread.join();
    }
}

/// This is a destructor and not an `atexit` handler, so that it runs after the program's exit handlers, which may still
/// use communicators.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = deliver_before_exit;

/// A process that exits without destroying its communicators must not lose what its completed calls have sent.
extern "C" fn deliver_before_exit() {
    let _ = std::panic::catch_unwind(|| {
        callbacks::stop_for_exit();
        for mut guard in CommHandle::all().filter_map(CommHandle::lock_at_exit) {
            // An idle rank on one host needs no shutdown, since what it sent stays in shared memory. Any other has
            // links to flush, or requests that must not outlive their buffers.
            let is_on_one_host = guard.shared.fabric().is_some_and(|fabric| fabric.network.is_none());
            if guard.shared.id().is_some() && (!is_on_one_host || guard.has_work()) {
                guard.shut_down(&ExitReason::Died, error!(InvalidUsage, "the process is exiting"));
                guard.backend.close();
            }
        }
    });
}
