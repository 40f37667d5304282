//! Takes the place of `service::runner` in the library's unit tests. A service thread is only its state, which gets a
//! turn whenever its simulated process does.

use super::state::State;
use crate::error::{Result, error};
use crate::simulation::world::{self, with_world};
use crate::sys::socket::PollSet;
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

struct ServiceThread {
    state: State,
    poll_set: PollSet,
    /// When its sleep ends at the latest, if it has a limit.
    due: Option<Instant>,
}

// Both maps have an entry for each simulated process that has started its service.
thread_local! {
    static SERVICES: RefCell<BTreeMap<usize, &'static dyn Any>> = RefCell::default();
    static THREADS: RefCell<BTreeMap<usize, ServiceThread>> = RefCell::default();
}

fn current_process() -> usize {
    with_world(|world| world.current)
}

/// Keeps one service for each simulated process.
pub(super) struct OncePerProcess<T>(PhantomData<T>);

impl<T: 'static> OncePerProcess<T> {
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    pub fn get_or_start(&self, start: fn() -> Result<T>) -> Result<&'static T> {
        let process = current_process();
        if let Some(service) = SERVICES.with_borrow(|services| services.get(&process).copied()) {
            return Ok(service.downcast_ref().expect("only the service is kept here"));
        }
        let service: &'static T = Box::leak(Box::new(start()?));
        SERVICES.with_borrow_mut(|services| services.insert(process, service));
        Ok(service)
    }
}

pub(super) struct Runner {
    process: usize,
}

impl Runner {
    pub fn start(make_state: impl FnOnce() -> State + Send + 'static) -> Result<Self> {
        let process = current_process();
        let thread = ServiceThread { state: make_state(), poll_set: PollSet::default(), due: Some(world::now()) };
        THREADS.with_borrow_mut(|threads| threads.insert(process, thread));
        Ok(Self { process })
    }

    /// Runs the command at once, since nothing else can run while the caller waits.
    pub fn call<T>(&self, wake: impl Fn(), command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        wake();
        THREADS.with_borrow_mut(|threads| match threads.get_mut(&self.process) {
            Some(thread) => command(&mut thread.state),
            None => Err(error!(Internal, "the process is dead")),
        })
    }
}

/// Runs the current process's service thread if it has reason to. Returns how long it may then sleep, if that has a
/// limit.
pub fn take_turn() -> Option<Duration> {
    THREADS.with_borrow_mut(|threads| {
        let ServiceThread { state, poll_set, due } = threads.get_mut(&current_process())?;
        let now = world::now();
        let ready = poll_set.ready();
        if !ready.is_empty() || due.is_some_and(|due| now >= due) {
            state.step(&ready, now);
            *due = state.add_to_poll_set(poll_set, now);
        }
        if !poll_set.ready().is_empty() {
            return Some(Duration::ZERO);
        }
        due.map(|due| due.saturating_duration_since(now))
    })
}

/// Ends the service thread of a process that has died, which releases its liveness mutexes.
pub fn end(process: usize) {
    SERVICES.with_borrow_mut(|services| services.remove(&process));
    // The thread's state is dropped after the borrow has ended.
    let thread = THREADS.with_borrow_mut(|threads| threads.remove(&process));
    drop(thread);
}
