//! Driving communicators until their calls are complete: spin, then yield, then sleep.

use super::core::Core;
use crate::error::{Error, Result, panicked};
use crate::sys::clock;
use crate::types::Progress;
use std::ops::DerefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// Longer than a step of a large call, so that ranks in step make no system call.
const SPIN: Duration = Duration::from_micros(50);
/// Waking from sleep takes tens of microseconds, which is small only beside a wait of this length.
const YIELD: Duration = Duration::from_millis(1);
/// A dead peer rings no bell, so a sleeper looks up this often: soon at first, and less as the wait grows.
const TICKS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(20)];

pub fn tick(waited: Duration) -> Duration {
    (waited / 16).clamp(TICKS[0], TICKS[1])
}

/// Polls until every communicator is done or has failed, letting go of each at that moment. Returns the first failure.
pub fn drive(cores: &mut [Option<impl DerefMut<Target = Core>>]) -> Result<()> {
    let mut driver = Driver { cores, failure: None };
    if catch_unwind(AssertUnwindSafe(|| driver.run())).is_err() {
        // The calls must not stay queued, or a later one would run them on buffers that are gone.
        for mut core in driver.cores.iter_mut().filter_map(Option::take) {
            driver.failure = Some(core.fail(panicked()));
        }
    }
    driver.failure.map_or(Ok(()), Err)
}

struct Driver<'a, Held> {
    cores: &'a mut [Option<Held>],
    failure: Option<Error>,
}

impl<Held: DerefMut<Target = Core>> Driver<'_, Held> {
    fn run(&mut self) {
        let (mut idle_since, mut looked_at) = (None, None);
        loop {
            // One communicator's traffic must not keep the clocks of another from running.
            if self.cores.len() > 1 && clock::coarse() >= *looked_at.get_or_insert_with(clock::coarse) + TICKS[1] {
                looked_at = None;
                self.cores.iter_mut().flatten().for_each(|core| core.look());
            }
            match self.poll() {
                Progress::Done => return,
                Progress::Moved => idle_since = None,
                Progress::Idle => {
                    let now = clock::now();
                    if self.pause(now - *idle_since.get_or_insert(now)) != Progress::Idle {
                        idle_since = None;
                    }
                }
            }
        }
    }

    fn poll(&mut self) -> Progress {
        let mut all = Progress::Done;
        for entry in self.cores.iter_mut() {
            let Some(core) = entry else { continue };
            let progress = core.poll().unwrap_or_else(|failure| {
                self.failure.get_or_insert_with(|| core.control.sign(failure));
                Progress::Done
            });
            // Inits of one group fail together: this one may be waiting for the rank that failed.
            if progress == Progress::Done || (self.failure.is_some() && core.is_in_init()) {
                *entry = None;
            }
            all = all.and(progress);
        }
        all
    }

    /// Waits a little, in the way that suits how long nothing has happened.
    fn pause(&mut self, waited: Duration) -> Progress {
        let cores = || self.cores.iter().flatten();
        if waited >= YIELD || cores().all(|core| core.sleeps_at_once()) {
            let has_no_bell = cores().any(|core| core.awaits_gpu());
            return self.sleep(if has_no_bell { (waited / 16).min(YIELD) } else { tick(waited) });
        }
        if waited >= SPIN || cores().any(|core| core.crowded) {
            std::thread::yield_now();
            return Progress::Idle;
        }
        // Several polls to a reading of the clock.
        let mut polls = (0..16).map(|_| {
            std::hint::spin_loop();
            self.poll()
        });
        polls.find(|&progress| progress != Progress::Idle).unwrap_or(Progress::Idle)
    }

    fn sleep(&mut self, tick: Duration) -> Progress {
        self.cores.iter_mut().flatten().for_each(|core| core.lie_down());
        let progress = self.poll();
        if progress == Progress::Idle
            && let Some(first) = self.cores.iter().position(Option::is_some)
        {
            let mut set = self.cores[first].as_mut().map(|core| std::mem::take(&mut core.poll_set)).unwrap_or_default();
            set.clear();
            if self.cores.iter().flatten().all(|core| core.watch(&mut set)) {
                set.wait(Some(tick));
            }
            self.cores[first].iter_mut().for_each(|core| std::mem::swap(&mut core.poll_set, &mut set));
        }
        self.cores.iter_mut().flatten().for_each(|core| core.get_up());
        progress
    }
}
