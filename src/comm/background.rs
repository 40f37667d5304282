//! A communicator's background thread, which makes progress while no other thread does.
//!
//! It serves requests, the calls of a non-blocking communicator, and overlapped exchanges. It takes the lock for one poll
//! at a time, and sleeps without it, so it never keeps a caller waiting for long.

use super::handover::Round;
use super::registry::{CommHandle, Guard};
use crate::backend::SharedState;
use crate::backend::wait::{Backoff, Pause, WaitStyle};
use crate::error::Result;
use crate::sys::socket::PollSet;
use crate::sys::thread::Thread;
use crate::sys::{Waker, lock};
use std::os::fd::AsFd;
use std::time::Duration;

/// While it stands by, the thread wakes this often. So this is the longest that work waits to be taken over.
const STAND_BY_SLEEP: Duration = Duration::from_millis(1);

/// Starts the thread, unless it runs already. It ends when the handle goes stale.
pub fn ensure_started(guard: &Guard) -> Result<()> {
    let mut thread = lock(&guard.info.background_thread);
    if thread.is_some() {
        return Ok(());
    }
    if guard.shared.background_waker.get().is_none() {
        let waker = Waker::new()?;
        guard.shared.background_waker.get_or_init(|| waker);
    }
    let handle = guard.handle();
    let shared = guard.shared.clone();
    *thread = Some(Thread::spawn(c"gxcl-progress", move || BackgroundThread::new(handle).run(&shared))?);
    Ok(())
}

struct BackgroundThread {
    handle: CommHandle,
    backoff: Backoff,
    poll_set: PollSet,
}

impl BackgroundThread {
    fn new(handle: CommHandle) -> Self {
        let poll_set = PollSet::with_capacity(16);
        Self { handle, backoff: Backoff::default(), poll_set }
    }

    fn run(&mut self, shared: &SharedState) {
        let Some(waker) = shared.background_waker.get() else { return };
        loop {
            // The reset comes first, so that a wake-up during the round ends the sleep after it.
            waker.reset();
            let Some(handover) = self.handle.handover() else { return };
            let round = handover.begin_round();
            self.poll_set.clear();
            let sleep_limit = self.poll_until_idle(round);
            self.poll_set.add_descriptor(waker.as_fd());
            self.poll_set.wait(if round == Round::StandBy { Some(STAND_BY_SLEEP) } else { sleep_limit });
        }
    }

    /// Polls until it is time to sleep, and returns the limit of that sleep. There is no limit if the communicator has
    /// no work, or if another thread is polling it.
    fn poll_until_idle(&mut self, round: Round) -> Option<Duration> {
        loop {
            let Some(mut state) = self.handle.try_lock_for_background() else {
                self.backoff.reset();
                return None;
            };
            state.backend.end_sleep();
            state.check_stall_if_due();
            if !state.has_work() {
                self.backoff.reset();
                return None;
            }
            if state.poll() {
                self.backoff.reset();
                continue;
            }
            // On stand-by it announces no sleep, since peers would pay a system call to wake it while other threads poll.
            if round == Round::StandBy {
                return None;
            }
            match self.backoff.next(|| wait_style(&state)) {
                Pause::Spin => std::hint::spin_loop(),
                Pause::Yield => {
                    drop(state);
                    std::thread::yield_now();
                }
                Pause::Sleep(limit) => {
                    state.check_stall();
                    state.announce_sleep();
                    if state.poll() {
                        self.backoff.reset();
                    } else if state.add_to_poll_set(&mut self.poll_set) {
                        return Some(limit);
                    }
                    self.poll_set.clear();
                }
            }
        }
    }
}

/// The back end's wait style, except that on a network the thread sleeps at once. The kernel moves the data meanwhile,
/// so spinning would only take a CPU from the program.
fn wait_style(state: &Guard) -> WaitStyle {
    let has_network = state.shared.fabric().is_some_and(|fabric| fabric.network.is_some());
    match state.wait_style() {
        WaitStyle::Spin | WaitStyle::Yield if has_network => WaitStyle::Sleep,
        style => style,
    }
}
