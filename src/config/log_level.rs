//! How much the library logs, as `GXCL_DEBUG` says.

use super::environment::Environment;
use crate::error::Result;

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

impl LogLevel {
    pub fn read(environment: &Environment) -> Result<Self> {
        const LEVELS: [(&str, LogLevel); 7] = [
            ("NONE", LogLevel::None),
            ("VERSION", LogLevel::Version),
            ("WARN", LogLevel::Warn),
            ("ATTN", LogLevel::Warn),
            ("INFO", LogLevel::Info),
            ("ABORT", LogLevel::Info),
            ("TRACE", LogLevel::Info),
        ];
        let level = environment.parse("DEBUG", |variable| variable.keyword(&LEVELS))?;
        Ok(level.unwrap_or(Self::Alert))
    }
}
