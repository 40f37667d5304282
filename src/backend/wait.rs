//! How a thread waits for a back end: it spins, then yields, then sleeps.

use crate::sys::clock;
use crate::sys::interrupt::InterruptChecks;
use crate::sys::socket::PollSet;
use crate::types::Progress;
use std::time::{Duration, Instant};

/// A wait spins for this long. That is longer than a step of a large call, so that ranks that keep pace make no system
/// call.
const SPIN_TIME: Duration = Duration::from_micros(50);
/// A thread that shares its CPU spins only in this first part of a wait. It is the time of a few context switches.
const BRIEF_SPIN_TIME: Duration = Duration::from_micros(10);
/// A wait sleeps once it has lasted this long. Waking from sleep takes tens of microseconds, which is small only beside
/// a wait of this length.
pub const YIELD_TIME: Duration = Duration::from_millis(1);
/// A dead peer wakes nobody, so every sleep has a limit. It grows from the first value to the second with the wait.
const SHORTEST_SLEEP: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// A spinning thread reads the clock only this often, since that costs more than a poll.
const SPINS_PER_CLOCK_READING: u32 = 16;

/// What a back end waits for, which decides how to wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitStyle {
    /// It waits for a service thread or a coordinator, so spinning gains nothing.
    Sleep,
    /// It waits for peers that have CPUs of their own.
    Spin,
    /// It shares its CPU with other ranks, but waits only for peers on other CPUs.
    BriefSpin,
    /// It waits for peers that may need this thread's CPU, or for a network that may.
    Yield,
    /// It waits for a GPU, which cannot wake it, so its sleeps are short.
    SpinForGpu,
    /// It waits for a GPU, and spinning would take the CPU from a peer.
    YieldForGpu,
}

impl WaitStyle {
    /// The style of a wait for peers. Over a long round trip it yields, because a spin would end before the answer
    /// came, and would keep a VPN or the kernel's network threads from this CPU.
    pub fn for_peers(is_oversubscribed: bool, round_trip: Duration) -> Self {
        if is_oversubscribed || round_trip > SPIN_TIME { Self::Yield } else { Self::Spin }
    }

    pub fn for_gpu(is_oversubscribed: bool) -> Self {
        if is_oversubscribed { Self::YieldForGpu } else { Self::SpinForGpu }
    }

    /// The style for a thread that waits for both.
    pub fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::BriefSpin | Self::Yield, Self::SpinForGpu) => Self::YieldForGpu,
            (_, stricter) => stricter,
        }
    }
}

pub enum Pause {
    Spin,
    Yield,
    Sleep(Duration),
}

/// Chooses the pause after each poll that has found nothing to do.
#[derive(Default)]
pub struct Backoff {
    idle_since: Option<Instant>,
    spins_left: u32,
}

impl Backoff {
    /// Starts afresh after a poll that has made progress.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub fn next(&mut self, style: impl FnOnce() -> WaitStyle) -> Pause {
        if self.spins_left > 0 {
            self.spins_left -= 1;
            return Pause::Spin;
        }
        let now = clock::now();
        let waited = now - *self.idle_since.get_or_insert(now);
        match style() {
            WaitStyle::Sleep => Pause::Sleep(sleep_limit(waited)),
            WaitStyle::Spin | WaitStyle::SpinForGpu if waited < SPIN_TIME => {
                self.spins_left = SPINS_PER_CLOCK_READING;
                Pause::Spin
            }
            WaitStyle::BriefSpin if waited < BRIEF_SPIN_TIME => {
                self.spins_left = SPINS_PER_CLOCK_READING;
                Pause::Spin
            }
            _ if waited < YIELD_TIME => Pause::Yield,
            WaitStyle::Spin | WaitStyle::BriefSpin | WaitStyle::Yield => Pause::Sleep(sleep_limit(waited)),
            WaitStyle::SpinForGpu | WaitStyle::YieldForGpu => Pause::Sleep(gpu_sleep_limit(waited)),
        }
    }
}

/// How long a thread that has waited for so long sleeps before it checks on its peers again.
pub fn sleep_limit(waited: Duration) -> Duration {
    (waited / 16).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
}

/// Like [`sleep_limit`], for a wait on a GPU or its launch barrier. Those wake nobody, so the sleeps are shorter.
pub fn gpu_sleep_limit(waited: Duration) -> Duration {
    (waited / 16).min(YIELD_TIME)
}

/// Says when a thread that never gets to sleep should check for a stall all the same. Otherwise one operation's steady
/// progress would keep the timeouts of another from running.
#[derive(Default)]
pub struct StallCheckTimer {
    last_check: Option<Duration>,
}

impl StallCheckTimer {
    pub fn is_due(&mut self) -> bool {
        let now = clock::coarse();
        let is_due = now >= *self.last_check.get_or_insert(now) + LONGEST_SLEEP;
        if is_due {
            self.last_check = Some(now);
        }
        is_due
    }
}

/// What a thread drives until it is done. The methods are those of [`Backend`](super::Backend).
pub trait Waitable {
    fn poll(&mut self) -> Progress;
    fn wait_style(&self) -> WaitStyle;
    /// Follows each poll that has made progress. If some operations can stall while others go on, it makes a stall check
    /// now and then.
    fn check_stall_beside_progress(&mut self) {}
    fn check_stall(&mut self);
    fn announce_sleep(&mut self);
    fn add_to_poll_set(&self, set: &mut PollSet) -> bool;
    fn end_sleep(&mut self);
    /// Makes the work fail, because the program has interrupted the wait. Work that no program waits for ignores it.
    fn interrupt(&mut self) {}
}

/// Polls until `work` is done. `set` is only scratch space, kept by the caller so that this allocates nothing.
pub fn drive(work: &mut impl Waitable, set: &mut PollSet) {
    let mut backoff = Backoff::default();
    let mut interrupts = InterruptChecks::default();
    loop {
        let mut progress = work.poll();
        if progress == Progress::Idle {
            match backoff.next(|| work.wait_style()) {
                Pause::Spin => {
                    std::hint::spin_loop();
                    continue;
                }
                Pause::Yield => std::thread::yield_now(),
                Pause::Sleep(limit) => progress = sleep(work, set, limit),
            }
        }
        match progress {
            Progress::Done => return,
            Progress::Idle => {}
            Progress::Moved => {
                backoff.reset();
                work.check_stall_beside_progress();
            }
        }
        if interrupts.is_interrupted() {
            work.interrupt();
        }
    }
}

/// Sleeps, unless a last poll makes progress. Returns the outcome of that poll.
fn sleep(work: &mut impl Waitable, set: &mut PollSet, limit: Duration) -> Progress {
    work.check_stall();
    work.announce_sleep();
    // A peer that acted before it saw the announcement will not wake this rank.
    let progress = work.poll();
    set.clear();
    if progress == Progress::Idle && work.add_to_poll_set(set) {
        set.wait(Some(limit));
    }
    work.end_sleep();
    progress
}

#[test]
fn a_brief_spin_gives_way_to_yields() {
    let pause_after = |waited| {
        let mut backoff = Backoff { idle_since: Some(clock::now() - waited), spins_left: 0 };
        backoff.next(|| WaitStyle::BriefSpin)
    };
    assert!(matches!(Backoff::default().next(|| WaitStyle::BriefSpin), Pause::Spin));
    assert!(!matches!(pause_after(BRIEF_SPIN_TIME), Pause::Spin));
    assert!(matches!(pause_after(YIELD_TIME), Pause::Sleep(_)));
    assert!(WaitStyle::BriefSpin.and(WaitStyle::Yield) == WaitStyle::Yield);
    assert!(WaitStyle::BriefSpin.and(WaitStyle::SpinForGpu) == WaitStyle::YieldForGpu);
}
