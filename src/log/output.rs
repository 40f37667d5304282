//! The process's log level, and where its lines go if there is no callback.
//!
//! Both are those of the last init. They are kept because the library's own threads log too, and those must not read the
//! environment.

use super::file::LogFile;
use crate::config::{Environment, LogFilePattern, LogLevel};
use crate::error::Result;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use crate::sys::thread::without_sigpipe;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Default)]
struct Output {
    level: AtomicU8,
    file: Mutex<Option<LogFile>>,
}

const LEVEL_NOT_READ_YET: u8 = 0;

/// A forked child reads the settings again, because its process id may be part of the file's name.
static OUTPUT: PerProcess<Output> = PerProcess::new();

/// Whether messages of this level are logged.
pub fn is_on(level: LogLevel) -> bool {
    let current_level = &OUTPUT.get().level;
    if current_level.load(Relaxed) == LEVEL_NOT_READ_YET {
        // The next init tries again, and reports a failure.
        let _ = configure(&Environment::of_process());
    }
    current_level.load(Relaxed) >= level as u8
}

/// Reads the level and the file again. If the file cannot be opened, the lines go to stderr.
pub(super) fn configure(environment: &Environment) -> Result<()> {
    let level = LogLevel::read(environment).unwrap_or(LogLevel::Alert);
    // Like NCCL, gxcl makes no file for less than warnings.
    let pattern = LogFilePattern::read(environment).filter(|_| level >= LogLevel::Warn);
    let output = OUTPUT.get();
    let mut file = lock(&output.file);
    output.level.store(level as u8, Relaxed);
    let previous = file.take();
    if let Some(pattern) = pattern {
        match LogFile::open(&pattern, previous) {
            Ok(opened) => *file = Some(opened),
            Err(failure) => environment.fail_or_warn(pattern.variable, failure)?,
        }
    }
    Ok(())
}

/// A line that the file does not take goes to stderr, so that a full disk hides no error.
pub(super) fn write(line: &str) {
    if let Some(file) = &*lock(&OUTPUT.get().file)
        && without_sigpipe(|| file.write(line)).is_ok()
    {
        return;
    }
    let _ = without_sigpipe(|| io::stderr().write_all(line.as_bytes()));
}
