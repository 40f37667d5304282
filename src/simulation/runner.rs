//! Takes the place of the service's thread in the library's own tests: the scheduler steps it.

use super::{Service, State};
use crate::error::{Result, error};
use crate::simulation::world::{self, with};
use crate::sys::socket::PollSet;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

struct Thread {
    state: State,
    set: PollSet,
    due: Option<Instant>,
}

thread_local! {
    static SERVICES: RefCell<BTreeMap<usize, &'static Service>> = RefCell::default();
    static THREADS: RefCell<BTreeMap<usize, Thread>> = RefCell::default();
}

fn current() -> usize {
    with(|world| world.current)
}

pub(super) fn once_a_process(start: fn() -> Result<Service>) -> Result<&'static Service> {
    let service = match SERVICES.with_borrow(|services| services.get(&current()).copied()) {
        Some(service) => service,
        None => Box::leak(Box::new(start()?)),
    };
    SERVICES.with_borrow_mut(|services| services.insert(current(), service));
    Ok(service)
}

pub(super) struct Runner(usize);

impl Runner {
    pub fn start(make: impl FnOnce() -> State + Send + 'static) -> Result<Self> {
        let thread = Thread { state: make(), set: PollSet::default(), due: Some(world::now()) };
        THREADS.with_borrow_mut(|threads| threads.insert(current(), thread));
        Ok(Self(current()))
    }

    pub fn call<T>(&self, wake: impl Fn(), command: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        wake();
        let ended = || Err(error!(Internal, "the process is dead"));
        THREADS
            .with_borrow_mut(|threads| threads.get_mut(&self.0).map_or_else(ended, |thread| command(&mut thread.state)))
    }
}

/// Runs the current process's service if it has reason to, and returns how long it may then sleep.
pub fn step() -> Option<Duration> {
    THREADS.with_borrow_mut(|threads| {
        let (Thread { state, set, due }, now) = (threads.get_mut(&current())?, world::now());
        let ready = set.ready();
        if !ready.is_empty() || due.is_some_and(|due| now >= due) {
            state.step(&ready, now);
            *due = state.watch(set, now);
        }
        if set.ready().is_empty() { due.map(|due| due.saturating_duration_since(now)) } else { Some(Duration::ZERO) }
    })
}

/// The process has died, which cuts its lifelines.
pub fn end(process: usize) {
    SERVICES.with_borrow_mut(|services| services.remove(&process));
    drop(THREADS.with_borrow_mut(|threads| threads.remove(&process)));
}
