//! Lines on stderr, as far as `GXCL_DEBUG` asks for them.

use crate::config::LogLevel;
use crate::sys::thread::without_sigpipe;
use std::fmt::Display;
use std::io::Write;

fn write(level: LogLevel, message: impl Display) {
    if level.is_on() {
        let _ = without_sigpipe(|| std::io::stderr().write_all(format!("gxcl: {message}\n").as_bytes()));
    }
}

/// For what no return value could tell. It is on by default.
pub fn alert(message: impl Display) {
    write(LogLevel::Alert, message);
}

pub fn version(message: impl Display) {
    write(LogLevel::Version, message);
}

pub fn warn(message: impl Display) {
    write(LogLevel::Warn, message);
}

pub fn info(message: impl Display) {
    write(LogLevel::Info, message);
}
