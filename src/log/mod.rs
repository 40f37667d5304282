//! The library's log lines, as far as `GXCL_DEBUG` asks for them. They go to stderr, a file, or the program's callback.
//!
//! Any thread may log. Read `lines.rs` first. `output.rs` keeps the process's level and its file, which `file.rs` opens.
//! Each init calls [`read_settings`] in `setup.rs`, which updates both.

mod file;
mod lines;
mod output;
mod setup;

pub use lines::{LogCallback, Severity, alert, info, set_log_callback, version, warn};
pub use output::is_on;
pub use setup::read_settings;
