//! Virtual time, seeded chance, and processes on hosts. Each thread has a world of its own.

use super::network::{Network, Transit};
use crate::error::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

/// SplitMix64.
#[derive(Default)]
pub struct Chance(pub u64);

impl Chance {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    pub fn within(&mut self, range: Range<usize>) -> usize {
        range.start + self.word() as usize % range.len()
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.within(0..odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    pub fn up_to(&mut self, time: Duration) -> Duration {
        Duration::from_nanos(self.word() % (time.as_nanos() as u64 + 1))
    }
}

pub enum Event {
    /// The process's threads get to run, if they have reason to.
    Wake(usize),
    Network(Transit),
}

#[derive(Default)]
pub struct Process {
    pub host: usize,
    pub is_dead: bool,
    pub stopped_until: Duration,
    wakes_at: Option<Duration>,
}

#[derive(Default)]
pub struct World {
    pub chance: Chance,
    pub now: Duration,
    pub processes: Vec<Process>,
    /// The process whose code is running.
    pub current: usize,
    pub network: Network,
    /// The longest that a runnable thread waits for a CPU.
    pub jitter: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static ORIGIN: Instant = Instant::now();
}

pub fn with<T>(action: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(action)
}

impl World {
    pub fn new(chance: Chance, hosts: impl Iterator<Item = usize>) -> Self {
        Self {
            chance,
            processes: hosts.map(|host| Process { host, ..Process::default() }).collect(),
            ..Self::default()
        }
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), event);
    }

    pub fn wake(&mut self, process: usize, after: Duration) {
        let at = self.now + after + self.chance.up_to(self.jitter);
        let Some(state) = self.processes.get_mut(process).filter(|state| !state.is_dead) else { return };
        let at = at.max(state.stopped_until);
        if state.wakes_at.is_none_or(|planned| at < planned) {
            state.wakes_at = Some(at);
            self.schedule(at - self.now, Event::Wake(process));
        }
    }

    /// Lets time pass until a process is to run, and makes that the current one.
    pub fn next_process(&mut self) -> Option<usize> {
        while let Some(((at, _), event)) = self.events.pop_first() {
            self.now = self.now.max(at);
            match event {
                Event::Network(transit) => self.carry(transit),
                Event::Wake(process)
                    if self.processes[process].wakes_at.take_if(|&mut planned| planned == at).is_none() => {}
                Event::Wake(process) if self.now < self.processes[process].stopped_until => {
                    self.wake(process, Duration::ZERO)
                }
                Event::Wake(process) if self.processes[process].is_dead => {}
                Event::Wake(process) => {
                    self.current = process;
                    return Some(process);
                }
            }
        }
        None
    }

    pub fn host_of(&self, process: usize) -> usize {
        self.processes.get(process).map_or(0, |process| process.host)
    }
}

pub fn instant(at: Duration) -> Instant {
    ORIGIN.with(|origin| *origin + at)
}

pub fn now() -> Instant {
    instant(with(|world| world.now))
}

/// Nothing else runs meanwhile, so this suits only code that tidies up.
pub fn sleep(time: Duration) {
    with(|world| world.now += time);
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    with(|world| Ok(std::array::from_fn(|_| world.chance.word() as u8)))
}

/// The current process's, in a world that has any.
pub fn host() -> Option<usize> {
    with(|world| Some(world.processes.get(world.current)?.host))
}
