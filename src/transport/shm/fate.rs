//! Whether a rank still takes part and, if not, why.

use crate::error::{Error, ErrorKind, Subject, error};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::*};

#[derive(Clone, Debug)]
pub enum Departure {
    Destroyed,
    Aborted,
    Died,
    Revoked,
    Failed(Error),
}

impl Departure {
    /// What this departure of `rank` means to a call that needs it. A failure is passed on with its cause, so that
    /// the message blames the rank at the end of the chain.
    pub fn into_error(self, rank: usize) -> Error {
        const REMEDY: &str = "shrink or abort this communicator";
        let gone = match self {
            Self::Destroyed => {
                error!(
                    Remote,
                    "rank {rank} destroyed its communicator without making this call; check its control flow"
                )
            }
            Self::Aborted => error!(Remote, "rank {rank} aborted its communicator; see its log, and {REMEDY}"),
            Self::Died => error!(Remote, "the process of rank {rank} has ended; see its log, and {REMEDY}"),
            Self::Revoked => return error!(Remote, "rank {rank} revoked its communicator; see its log, and {REMEDY}"),
            Self::Failed(error) => {
                return match error.kind() {
                    ErrorKind::InvalidUsage | ErrorKind::Remote | ErrorKind::Timeout => error,
                    _ => error!(Remote, "rank {rank} failed: {error}"),
                };
            }
        };
        gone.about(Subject::Lost(rank))
    }

    /// Whether the rank has let go of the communicator, so that it cannot join a shrink either.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Destroyed | Self::Aborted | Self::Died)
    }

    /// Never 0.
    pub fn code(&self) -> u32 {
        match self {
            Self::Destroyed => 1,
            Self::Aborted => 2,
            Self::Died => 3,
            Self::Revoked => 4,
            Self::Failed(_) => 5,
        }
    }

    pub fn from_code(code: u32, failure: impl FnOnce() -> Error) -> Option<Self> {
        match code {
            0 => None,
            1 => Some(Self::Destroyed),
            2 => Some(Self::Aborted),
            4 => Some(Self::Revoked),
            5 => Some(Self::Failed(failure())),
            _ => Some(Self::Died),
        }
    }
}

#[repr(C)]
pub struct Fate {
    /// A departure's code, or 0.
    state: AtomicU32,
    /// The rank's lifeline has been seen cut.
    pub(super) is_gone: AtomicBool,
    failure: AtomicU64,
    /// Ends at the first NUL.
    message: [AtomicU8; 1008],
}

impl Fate {
    #[inline]
    pub fn is_present(&self) -> bool {
        self.state.load(Acquire) == 0
    }

    /// The first announcement stands. Only the rank itself announces a failure.
    pub(super) fn announce(&self, departure: &Departure) {
        if let (Departure::Failed(error), true) = (departure, self.is_present()) {
            self.failure.store(error.code(), Relaxed);
            self.message.iter().zip(error.message().bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        }
        let _ = self.state.compare_exchange(0, departure.code(), Release, Relaxed);
    }

    pub fn read(&self) -> Option<Departure> {
        Departure::from_code(self.state.load(Acquire), || {
            let message = self.message.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0);
            Error::from_peer(self.failure.load(Relaxed), &message.collect::<Vec<_>>())
        })
    }
}
