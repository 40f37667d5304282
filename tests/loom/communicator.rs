//! A communicator's lock, and the hand-over of its work between callers, waiters and the background thread.
//!
//! The threads use the protocol as `registry/`, `background.rs` and `request.rs` in src/comm do, and each method here
//! names the function that it stands for. Every test checks two things. Loom checks that only the holder of the lock
//! touches the work. And no work may be left when the other threads have gone, and the background thread sleeps without
//! a limit.

use crate::handover::{Handover, Holder, Round};
use crate::model::explore;
use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread;
use std::rc::Rc;

const URGENT: bool = true;
const NOT_URGENT: bool = false;

struct Communicator {
    handover: Handover,
    /// The number of polls that the outstanding operations still need. The lock protects it.
    work: Cell<usize>,
    waker: Waker,
}

/// Stands for the background thread's eventfd. It also knows when no wake-up can come any more.
struct Waker {
    state: Mutex<WakerState>,
    changed: Condvar,
}

struct WakerState {
    is_woken: bool,
    running_threads: usize,
}

impl Waker {
    fn update(&self, change: impl FnOnce(&mut WakerState)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_one();
    }

    fn reset(&self) {
        self.state.lock().unwrap().is_woken = false;
    }

    /// Sleeps without a limit. Returns false if the sleep would never end.
    fn sleep(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        while !state.is_woken && state.running_threads > 0 {
            state = self.changed.wait(state).unwrap();
        }
        state.is_woken
    }
}

impl Communicator {
    /// Does one unit of the work, if there is any. The thread must hold the lock.
    fn poll(&self) {
        self.work.set(self.work.get().saturating_sub(1));
    }

    /// Stands for `hand_over_slot`.
    fn hand_over(&self, is_urgent: bool) {
        if self.handover.leave_work(is_urgent) {
            self.waker.update(|waker| waker.is_woken = true);
        }
    }

    /// Stands for the drop of a `Guard`.
    fn unlock_and_hand_over(&self, is_urgent: bool) {
        let has_work = self.work.get() > 0;
        self.handover.unlock();
        if has_work {
            self.hand_over(is_urgent);
        }
    }

    /// Stands for `lock_with_priority`.
    fn lock_with_priority(&self, holder: Holder) -> bool {
        self.handover.request_priority();
        let has_lock = loop {
            match self.handover.try_lock(holder) {
                Ok(()) => break true,
                Err(Holder::Caller) if holder == Holder::Caller => break false,
                Err(_) => thread::yield_now(),
            }
        };
        self.handover.release_priority();
        if !has_lock {
            self.hand_over(NOT_URGENT);
        }
        has_lock
    }

    /// Stands for `lock_for_call`.
    fn lock_for_call(&self) -> bool {
        self.handover.try_lock(Holder::Caller).is_ok() || self.lock_with_priority(Holder::Caller)
    }

    /// A call that leaves a request behind, unless it is refused because another thread is in a call.
    fn start_request(&self, is_urgent: bool) {
        if self.lock_for_call() {
            self.work.set(self.work.get() + 1);
            self.unlock_and_hand_over(is_urgent);
        }
    }

    /// A blocking call during which all outstanding operations complete too.
    fn make_blocking_call(&self) {
        if self.lock_for_call() {
            self.work.set(0);
            self.unlock_and_hand_over(NOT_URGENT);
        }
    }

    /// Stands for a query or a revoke, which use `lock_when_free`.
    fn query(&self) {
        assert!(self.lock_with_priority(Holder::Poller));
        self.unlock_and_hand_over(NOT_URGENT);
    }

    fn wait_and_time_out(&self) {
        self.wait_briefly(NOT_URGENT);
    }

    fn wait_and_sleep(&self) {
        self.wait_briefly(URGENT);
    }

    /// Stands for `poll_while_busy`, in a waiter that tries to poll once.
    fn wait_briefly(&self, is_urgent: bool) {
        self.handover.add_waiter();
        if self.handover.try_lock_for_waiter() {
            self.poll();
            self.handover.unlock();
        }
        self.handover.remove_waiter();
        self.hand_over(is_urgent);
    }

    /// Stands for `BackgroundThread::run`. It returns when the thread would sleep for ever.
    fn run_background_thread(&self) {
        loop {
            self.waker.reset();
            let round = self.handover.begin_round();
            self.poll_until_idle();
            // The sleep of a thread that stands by ends by itself.
            if round == Round::TakeOver && !self.waker.sleep() {
                return;
            }
        }
    }

    fn poll_until_idle(&self) {
        while self.handover.try_lock_for_background() {
            let had_work = self.work.get() > 0;
            self.poll();
            self.handover.unlock();
            if !had_work {
                return;
            }
        }
    }
}

/// The state of the communicator before the threads start.
#[derive(Clone, Copy)]
enum Start {
    /// The lock is free, and there is so much work.
    Free { work: usize },
    /// One of the threads is in a call, and has added one unit of work.
    InCall,
}

/// Runs each of `threads` beside the background thread, and checks that no work is left.
fn check(start: Start, threads: &'static [fn(&Communicator)]) {
    // With two threads, a second preemption makes a test take minutes.
    let preemptions = if threads.len() == 1 { 3 } else { 1 };
    explore(preemptions, move || {
        let waker_state = WakerState { is_woken: false, running_threads: threads.len() };
        let communicator = Rc::new(Communicator {
            handover: Handover::default(),
            work: Cell::new(0),
            waker: Waker { state: Mutex::new(waker_state), changed: Condvar::new() },
        });
        match start {
            Start::Free { work } => communicator.work.set(work),
            Start::InCall => {
                assert!(communicator.lock_for_call());
                communicator.work.set(1);
            }
        }
        for body in threads {
            let communicator = communicator.clone();
            thread::spawn(move || {
                body(&communicator);
                communicator.waker.update(|waker| waker.running_threads -= 1);
            });
        }
        communicator.run_background_thread();
        assert_eq!(communicator.work.get(), 0, "work was left without a thread");
    });
}

#[test]
fn requests_that_nobody_waits_for_are_completed() {
    fn start_two_requests(communicator: &Communicator) {
        communicator.start_request(NOT_URGENT);
        communicator.start_request(NOT_URGENT);
    }
    check(Start::Free { work: 0 }, &[start_two_requests]);
}

#[test]
fn a_request_that_is_handed_over_urgently_is_completed() {
    check(Start::Free { work: 1 }, &[|communicator| communicator.start_request(URGENT)]);
}

#[test]
fn what_a_waiter_leaves_when_it_times_out_is_completed() {
    check(Start::Free { work: 2 }, &[Communicator::wait_and_time_out]);
}

#[test]
fn what_a_waiter_leaves_when_it_goes_to_sleep_is_completed() {
    check(Start::Free { work: 2 }, &[Communicator::wait_and_sleep]);
}

#[test]
fn what_a_query_has_held_up_is_completed() {
    check(Start::Free { work: 1 }, &[Communicator::query]);
}

#[test]
fn a_caller_and_a_waiter_take_turns_and_lose_no_work() {
    check(
        Start::Free { work: 1 },
        &[|communicator| communicator.start_request(NOT_URGENT), Communicator::wait_and_time_out],
    );
}

#[test]
fn two_waiters_take_turns_and_lose_no_work() {
    check(Start::Free { work: 3 }, &[Communicator::wait_and_time_out, Communicator::wait_and_sleep]);
}

/// The caller that is refused can still be in the queue, and so turn the background thread away, after the other has
/// handed its work over.
#[test]
fn a_caller_that_gives_up_in_the_queue_loses_no_work() {
    check(Start::InCall, &[Communicator::make_blocking_call, |communicator| communicator.unlock_and_hand_over(URGENT)]);
}
