//! How much the library logs, as `GXCL_DEBUG` says.

use super::environment::Environment;
use crate::error::Result;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Each level also logs everything that the levels before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogLevel {
    None = 1,
    /// This is the default. It logs only what a user must see without having asked.
    Alert,
    Version,
    Warn,
    Info,
}

/// The level that the environment gave at the last init. It is cached because the library's own threads log too, and they
/// must not read the environment.
static CURRENT_LEVEL: AtomicU8 = AtomicU8::new(NOT_READ_YET);
const NOT_READ_YET: u8 = 0;

impl LogLevel {
    pub(super) fn read(environment: &Environment) -> Result<Self> {
        const LEVELS: [(&str, LogLevel); 6] = [
            ("NONE", LogLevel::None),
            ("VERSION", LogLevel::Version),
            ("WARN", LogLevel::Warn),
            ("INFO", LogLevel::Info),
            ("ABORT", LogLevel::Info),
            ("TRACE", LogLevel::Info),
        ];
        let Some(variable) = environment.gxcl_or_nccl("DEBUG") else { return Ok(Self::Alert) };
        match variable.keyword(&LEVELS) {
            // An unknown value of NCCL's variable is not an error, because it may be meant for NCCL itself.
            Err(_) if variable.name.starts_with("NCCL") => Ok(Self::Alert),
            level => level,
        }
    }

    /// Reads the level from the process's environment again.
    pub(super) fn refresh() {
        let level = Self::read(&Environment::PROCESS).unwrap_or(Self::Alert);
        CURRENT_LEVEL.store(level as u8, Relaxed);
    }

    /// Whether messages of this level are logged.
    pub fn is_on(self) -> bool {
        if CURRENT_LEVEL.load(Relaxed) == NOT_READ_YET {
            Self::refresh();
        }
        CURRENT_LEVEL.load(Relaxed) >= self as u8
    }
}
