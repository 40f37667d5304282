//! Whether a rank still takes part in its communicator and, if not, why.

use crate::error::Error;
use crate::transport::ExitReason;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

#[repr(C)]
pub struct ExitStatus {
    /// Holds [`ExitReason::code`], or 0 while the rank takes part.
    reason: AtomicU32,
    /// Some rank has found this rank's liveness mutex released or abandoned.
    pub(super) is_gone: AtomicBool,
    /// If the rank has failed, this holds [`Error::code`].
    error_code: AtomicU64,
    /// If the rank has failed, this holds as much of the error's message as fits. A shorter one ends at a NUL.
    error_message: [AtomicU8; 1008],
}

impl ExitStatus {
    /// Whether no exit has been recorded.
    #[inline]
    pub fn has_no_exit(&self) -> bool {
        self.reason.load(Acquire) == 0
    }

    /// Records an exit, unless one has been recorded already. Only the rank itself records a failure, so the error has
    /// a single writer.
    pub(super) fn announce(&self, exit_reason: &ExitReason) {
        if let ExitReason::Failed(error) = exit_reason
            && self.has_no_exit()
        {
            self.error_code.store(error.code(), Relaxed);
            for (cell, byte) in self.error_message.iter().zip(error.message().bytes()) {
                cell.store(byte, Relaxed);
            }
        }
        let _ = self.reason.compare_exchange(0, exit_reason.code(), Release, Relaxed);
    }

    pub fn read(&self) -> Option<ExitReason> {
        ExitReason::from_code(self.reason.load(Acquire), || self.read_error())
    }

    fn read_error(&self) -> Error {
        let bytes = self.error_message.iter().map(|cell| cell.load(Relaxed));
        let message: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        Error::from_peer(self.error_code.load(Relaxed), &message)
    }
}
