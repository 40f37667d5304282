//! Makes log lines, and gives them to the program's callback if it has set one.

use super::output;
use crate::config::LogLevel;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::cell::Cell;
use std::fmt::Display;
use std::sync::Mutex;

/// How much a log line matters. The numbers are those of NCCL's levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    Version = 1,
    Warning = 2,
    Info = 3,
}

/// Gets each line without a prefix or a newline.
pub type LogCallback = Box<dyn FnMut(Severity, &str) + Send>;

/// The lock is held during a call, so that lines come one at a time, and a callback that has been replaced has returned.
static CALLBACK: PerProcess<Mutex<Option<LogCallback>>> = PerProcess::new();

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Sends the log lines of this process to `callback`, or to stderr again if it is `None`.
///
/// The callback runs on any thread, also on gxcl's own and while a communicator is locked, so it must not use a
/// communicator. It gets one line at a time. A forked child starts with stderr.
///
/// ```
/// gxcl::set_log_callback(Some(Box::new(|severity, line| eprintln!("[{severity:?}] {line}")))).unwrap();
/// ```
pub fn set_log_callback(callback: Option<LogCallback>) -> crate::error::Result<()> {
    crate::error::ensure!(!IS_IN_CALLBACK.get(), InvalidUsage, "the log callback cannot replace itself");
    let replaced = std::mem::replace(&mut *lock(CALLBACK.get()), callback);
    // Its destructor may cause a log line, so it runs without the lock.
    drop(replaced);
    Ok(())
}

fn write(level: LogLevel, severity: Severity, message: impl Display) {
    if !output::is_on(level) {
        return;
    }
    let line = message.to_string();
    // A line that the callback itself causes goes to stderr or the file.
    if !IS_IN_CALLBACK.get()
        && let Some(callback) = &mut *lock(CALLBACK.get())
    {
        IS_IN_CALLBACK.set(true);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| callback(severity, &line)));
        IS_IN_CALLBACK.set(false);
        return;
    }
    output::write(&format!("gxcl: {line}\n"));
}

/// A warning that is on by default, for what no return value could tell.
pub fn alert(message: impl Display) {
    write(LogLevel::Alert, Severity::Warning, message);
}

pub fn version(message: impl Display) {
    write(LogLevel::Version, Severity::Version, message);
}

pub fn warn(message: impl Display) {
    write(LogLevel::Warn, Severity::Warning, message);
}

pub fn info(message: impl Display) {
    write(LogLevel::Info, Severity::Info, message);
}
