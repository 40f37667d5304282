//! What the thread that has submitted operations does next: it waits for them, or leaves them to the background thread.

use super::background;
use super::registry::{Guard, OnUnlock};
use super::state::Phase;
use crate::backend::wait::{WaitStyle, Waitable, drive};
use crate::backend::{self, Call};
use crate::error::{Error, Result};
use crate::sys::socket::PollSet;
use crate::types::Progress;
use std::sync::atomic::Ordering::Release;

/// A small call whose peers have arrived completes within this many polls, and so needs no background thread.
const POLLS_BEFORE_HAND_OVER: usize = 8;

/// How a call that did not fail has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // A `Result` of it is then returned in two registers.
pub enum Status {
    /// It is complete, is on its stream, or waits for the end of its group.
    Done,
    /// It goes on in the background. [`CommHandle::status`](super::CommHandle::status) tells when it is complete.
    InProgress,
}

/// Hands the incoming operations to the back ends. After an error none of them has had any effect.
#[inline]
pub fn submit(guards: &mut [Guard]) -> Result<()> {
    let mut finalizing = Vec::new();
    for (index, guard) in guards.iter_mut().enumerate() {
        // This drops any error that an earlier non-blocking call has left. The failed communicator reports it anyway.
        let _ = guard.queue.take_call_result();
        if guard.queue.incoming.iter().any(|operation| matches!(operation.call, Call::Finalize)) {
            finalizing.push(index);
        }
    }
    backend::submit(guards)?;
    for index in finalizing {
        if guards[index].phase == Phase::Ready {
            guards[index].phase = Phase::Finalized;
        }
    }
    Ok(())
}

/// Carries out the current call as far as the communicator's mode asks.
#[inline]
pub fn finish_call(mut guard: Guard) -> Result<Status> {
    if guard.shared.is_blocking {
        guard.drive_until(|state| !state.queue.has_current_call());
        return take_result(guard).map(|()| Status::Done);
    }
    for _ in 0..POLLS_BEFORE_HAND_OVER {
        guard.poll();
        if !guard.queue.has_current_call() {
            return take_result(guard).map(|()| Status::Done);
        }
    }
    leave_to_background(&mut guard)?;
    guard.info.has_call_in_progress.store(true, Release);
    guard.on_unlock = OnUnlock::HandOverNow;
    Ok(Status::InProgress)
}

/// Starts the operations of a request, and leaves the rest to whichever thread waits, or to the background thread.
pub fn start_request(mut guard: Guard, is_large: bool) {
    let polls = if is_large { 1 } else { POLLS_BEFORE_HAND_OVER };
    for _ in 0..polls {
        if !guard.poll() || !guard.has_work() {
            break;
        }
    }
    // An error here has failed the communicator, and with it the request.
    let _ = leave_to_background(&mut guard);
    if is_large {
        guard.on_unlock = OnUnlock::HandOverNow;
    }
}

/// Makes sure that the work that remains has a thread. If none can be started, the communicator fails.
#[inline]
fn leave_to_background(guard: &mut Guard) -> Result<()> {
    if guard.has_work()
        && let Err(failure) = background::ensure_started(guard)
    {
        let failure = guard.fail_and_tell_peers(failure);
        return Err(guard.shared.with_rank_context(failure));
    }
    Ok(())
}

/// The result of the current call, which is complete.
#[inline]
fn take_result(mut guard: Guard) -> Result<()> {
    let result = guard.queue.take_call_result().map_err(|error| guard.shared.with_rank_context(error));
    // An error here has failed the communicator, which the next call reports.
    let _ = leave_to_background(&mut guard);
    result
}

/// Waits for the current calls of several communicators, and unlocks each as soon as its call has ended. Returns the first
/// error.
pub fn wait_for_calls(guards: &mut Vec<Guard>, poll_set: &mut PollSet) -> Result<()> {
    let mut calls = GroupWait { guards, first_error: None };
    drive(&mut calls, poll_set);
    match calls.first_error {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

struct GroupWait<'a> {
    guards: &'a mut Vec<Guard>,
    first_error: Option<Error>,
}

impl Waitable for GroupWait<'_> {
    fn poll(&mut self) -> Progress {
        let mut moved = false;
        for guard in self.guards.iter_mut() {
            moved |= guard.poll();
        }
        for guard in self.guards.extract_if(.., |guard| !guard.queue.has_current_call()) {
            if let Err(error) = take_result(guard) {
                self.first_error.get_or_insert(error);
            }
        }
        if self.first_error.is_some() {
            // The inits of a group fail together, since those that are left may be waiting for the rank that has failed.
            self.guards.retain(|guard| guard.phase != Phase::Initializing);
        }
        if self.guards.is_empty() { Progress::Done } else { Progress::moved_if(moved) }
    }

    fn wait_style(&self) -> WaitStyle {
        self.guards.iter().map(|guard| guard.wait_style()).fold(WaitStyle::Sleep, WaitStyle::and)
    }

    fn check_stall_beside_progress(&mut self) {
        let has_several_communicators = self.guards.len() > 1;
        for guard in self.guards.iter_mut() {
            if has_several_communicators || guard.queue.has_requests() {
                guard.check_stall_if_due();
            }
        }
    }

    fn check_stall(&mut self) {
        for guard in self.guards.iter_mut() {
            guard.check_stall();
        }
    }

    fn announce_sleep(&mut self) {
        for guard in self.guards.iter_mut() {
            guard.announce_sleep();
        }
    }

    fn add_to_poll_set(&self, set: &mut PollSet) -> bool {
        self.guards.iter().all(|guard| guard.add_to_poll_set(set))
    }

    fn end_sleep(&mut self) {
        for guard in self.guards.iter_mut() {
            guard.backend.end_sleep();
        }
    }

    fn interrupt(&mut self) {
        for guard in self.guards.iter_mut() {
            guard.fail_as_interrupted();
        }
    }
}
