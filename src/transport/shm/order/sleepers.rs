//! Tracks which ranks sleep and on whom, so that a rank makes a system call only to wake a peer that waits for it.

use super::atomic::{AtomicU32, Ordering::*, fence};

const AWAKE: u32 = 0;
const ANYONE: u32 = u32::MAX;

/// Whose action would let a rank go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Rank(usize),
    Anyone,
}

impl Awaited {
    /// The value that stands for this in shared memory. It is never [`AWAKE`].
    fn code(self) -> u32 {
        match self {
            Self::Rank(rank) => rank as u32 + 1,
            Self::Anyone => ANYONE,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sleepers<'a> {
    /// The number of ranks that have announced a sleep and not ended it.
    pub count: &'a AtomicU32,
    /// Holds for each rank the code of what it awaits, or [`AWAKE`].
    pub awaited: &'a [AtomicU32],
}

impl Sleepers<'_> {
    /// Announces a sleep. The caller must poll once more before it sleeps.
    pub fn announce_sleep(self, rank: usize, awaited: Awaited) {
        self.awaited[rank].swap(awaited.code(), Relaxed);
        self.count.fetch_add(1, Release);
        fence(SeqCst);
    }

    pub fn end_sleep(self, rank: usize) {
        self.count.fetch_sub(1, Relaxed);
        self.awaited[rank].swap(AWAKE, Relaxed);
    }

    #[inline(always)]
    pub fn are_any(self) -> bool {
        self.count.load(Acquire) != 0
    }

    /// Returns whether the caller must wake `sleeper` for an action of rank `actor`. An event without an actor concerns
    /// every sleeper. For each sleep, only the first caller gets true.
    pub fn claim_wake_up(self, sleeper: usize, actor: Option<usize>) -> bool {
        let is_concerned = match self.awaited[sleeper].load(Relaxed) {
            AWAKE => false,
            ANYONE => true,
            code => actor.is_none_or(|actor| code == Awaited::Rank(actor).code()),
        };
        is_concerned && self.awaited[sleeper].swap(AWAKE, Relaxed) != AWAKE
    }
}
