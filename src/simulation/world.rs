//! Virtual time, and the processes that run in it. Each real thread has a world of its own.

use super::network::{Network, Transit};
use super::rng::Rng;
use crate::error::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub enum Event {
    /// The threads of this process get to run, if they have reason to.
    Wake(usize),
    Arrive(Transit),
}

/// Events that are due at the same time happen in the order in which they were scheduled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EventKey {
    due: Duration,
    number: u64,
}

#[derive(Default)]
pub struct Process {
    pub host: usize,
    pub is_dead: bool,
    /// Until this time the process is stopped, as by SIGSTOP.
    pub stopped_until: Duration,
    /// The time of the one [`Event::Wake`] that counts. An earlier wake-up supersedes a later one.
    wakes_at: Option<Duration>,
}

#[derive(Default)]
pub struct World {
    pub rng: Rng,
    /// The virtual time since the world began.
    pub now: Duration,
    pub processes: Vec<Process>,
    /// The process whose code is running.
    pub current: usize,
    pub network: Network,
    /// The longest that a runnable thread waits for a CPU.
    pub jitter: Duration,
    events: BTreeMap<EventKey, Event>,
    scheduled_events: u64,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static ORIGIN: Instant = Instant::now();
}

pub fn with_world<T>(action: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(action)
}

impl World {
    /// Makes a process on each of these hosts.
    pub fn new(rng: Rng, hosts: &[usize]) -> Self {
        let processes = hosts.iter().map(|&host| Process { host, ..Process::default() }).collect();
        Self { rng, processes, ..Self::default() }
    }

    /// The unit tests outside the simulation have no processes, and are all on host 0.
    pub fn host_of(&self, process: usize) -> usize {
        self.processes.get(process).map_or(0, |process| process.host)
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled_events += 1;
        self.events.insert(EventKey { due: self.now + delay, number: self.scheduled_events }, event);
    }

    /// Makes a process runnable after `delay`, unless it is going to run sooner anyway.
    pub fn wake(&mut self, process: usize, delay: Duration) {
        let gets_cpu_at = self.now + delay + self.rng.time_up_to(self.jitter);
        let Some(state) = self.processes.get_mut(process) else { return };
        let due = gets_cpu_at.max(state.stopped_until);
        if !state.is_dead && state.wakes_at.is_none_or(|planned| due < planned) {
            state.wakes_at = Some(due);
            self.schedule(due - self.now, Event::Wake(process));
        }
    }

    /// Lets time pass until the next event that has an effect. If that wakes a process, it is the current one.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let (key, event) = self.events.pop_first()?;
            self.now = self.now.max(key.due);
            if let Event::Wake(process) = event {
                if !self.take_wake_up(process, key.due) {
                    continue;
                }
                self.current = process;
            }
            return Some(event);
        }
    }

    /// Returns whether the process runs for the wake-up that was due at this time.
    fn take_wake_up(&mut self, process: usize, due: Duration) -> bool {
        let state = &mut self.processes[process];
        if state.wakes_at != Some(due) || state.is_dead {
            return false;
        }
        state.wakes_at = None;
        if self.now < state.stopped_until {
            self.wake(process, Duration::ZERO);
            return false;
        }
        true
    }
}

/// Returns the virtual time since the world began.
pub fn elapsed() -> Duration {
    with_world(|world| world.now)
}

/// Stands in for the library's clock.
pub fn now() -> Instant {
    ORIGIN.with(|origin| *origin + elapsed())
}

/// Stands in for the library's sleep. Nothing else runs meanwhile, so it suits only code that tidies up.
pub fn sleep(time: Duration) {
    with_world(|world| world.now += time);
}

/// Stands in for the library's random bytes.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    with_world(|world| Ok(std::array::from_fn(|_| world.rng.word() as u8)))
}

/// Returns the host of the current process, or `None` outside a simulated job.
pub fn host() -> Option<usize> {
    with_world(|world| Some(world.processes.get(world.current)?.host))
}
