//! Whether a rank still takes part and, if not, why.

use crate::error::{Error, ErrorKind, error};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};

#[derive(Clone, Debug)]
pub enum Departure {
    Destroyed,
    Aborted,
    Died,
    /// A call failed. If it was a receive that did not match a send, `sender` is the peer that must learn of it.
    Failed {
        error: Error,
        sender: Option<usize>,
    },
}

impl Departure {
    /// What this departure of `rank` means to a call that needs it. A failure is passed on with its cause, so that
    /// the message blames the rank at the end of the chain.
    pub fn into_error(self, rank: usize) -> Error {
        match self {
            Self::Destroyed => {
                error!(
                    Remote,
                    "rank {rank} destroyed its communicator without making this call; check its control flow"
                )
            }
            Self::Aborted => error!(Remote, "rank {rank} aborted its communicator; see its log, and abort this one"),
            Self::Died => {
                error!(Remote, "the process of rank {rank} has ended; see its log, and abort this communicator")
            }
            Self::Failed { error, .. } => match error.kind() {
                ErrorKind::InvalidUsage | ErrorKind::Remote | ErrorKind::Timeout => error,
                _ => error!(Remote, "rank {rank} failed: {error}"),
            },
        }
    }
}

const PRESENT: u32 = 0;
const DESTROYED: u32 = 1;
const ABORTED: u32 = 2;
const DIED: u32 = 3;
const FAILED: u32 = 4;

#[repr(C)]
pub struct Fate {
    state: AtomicU32,
    kind: AtomicU32,
    /// A rank plus one, or 0.
    sender: AtomicU32,
    /// Ends at the first NUL.
    message: [AtomicU8; 1012],
}

impl Fate {
    #[inline]
    pub fn is_present(&self) -> bool {
        self.state.load(Acquire) == PRESENT
    }

    /// The first announcement stands. Only the rank itself announces a failure.
    pub(super) fn announce(&self, departure: &Departure) {
        let state = match departure {
            _ if !self.is_present() => return,
            Departure::Destroyed => DESTROYED,
            Departure::Aborted => ABORTED,
            Departure::Died => DIED,
            Departure::Failed { error, sender } => {
                self.kind.store(error.kind() as u32, Relaxed);
                self.sender.store(sender.map_or(0, |rank| rank as u32 + 1), Relaxed);
                self.message.iter().zip(error.message().bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
                FAILED
            }
        };
        let _ = self.state.compare_exchange(PRESENT, state, Release, Relaxed);
    }

    pub fn read(&self) -> Option<Departure> {
        Some(match self.state.load(Acquire) {
            PRESENT => return None,
            DESTROYED => Departure::Destroyed,
            ABORTED => Departure::Aborted,
            FAILED => {
                let message = self.message.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0);
                let message = message.collect::<Vec<_>>();
                let kind = ErrorKind::from_code(self.kind.load(Relaxed).into());
                Departure::Failed {
                    error: Error::new(kind, format_args!("{}", String::from_utf8_lossy(&message))),
                    sender: (self.sender.load(Relaxed) as usize).checked_sub(1),
                }
            }
            _ => Departure::Died,
        })
    }
}
