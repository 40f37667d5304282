//! Who sleeps until whom acts.

use super::atomic::{AtomicU32, Ordering::*, fence};

const ANYONE: u32 = u32::MAX;

/// Whose action would let a rank go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Rank(usize),
    Anyone,
}

#[derive(Clone, Copy)]
pub struct Sleepers<'a> {
    pub count: &'a AtomicU32,
    /// For each rank: 0 if it is awake, else the rank that it waits for plus one, or [`ANYONE`].
    pub awaited: &'a [AtomicU32],
}

impl Sleepers<'_> {
    /// Announces a sleep. The caller must poll once more before it sleeps.
    pub fn lie_down(self, rank: usize, awaited: Awaited) {
        let code = match awaited {
            Awaited::Rank(peer) => peer as u32 + 1,
            Awaited::Anyone => ANYONE,
        };
        self.awaited[rank].swap(code, Relaxed);
        self.count.fetch_add(1, Release);
        fence(SeqCst);
    }

    pub fn get_up(self, rank: usize) {
        self.count.fetch_sub(1, Relaxed);
        self.awaited[rank].swap(0, Relaxed);
    }

    #[inline(always)]
    pub fn are_any(self) -> bool {
        self.count.load(Acquire) != 0
    }

    /// Whether `sleeper` is to be rung for an action of `actor`, or for news that concerns all. Only the first to ask
    /// is told so.
    pub fn claim(self, sleeper: usize, actor: Option<usize>) -> bool {
        let code = self.awaited[sleeper].load(Relaxed);
        let is_concerned = code != 0 && (code == ANYONE || actor.is_none_or(|actor| code == actor as u32 + 1));
        is_concerned && self.awaited[sleeper].swap(0, Relaxed) != 0
    }
}
