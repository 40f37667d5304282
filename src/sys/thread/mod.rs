//! The library's own threads, and how other threads talk to them.
//!
//! The standard library's threads take the program's signals. They also abort the process if an allocation is refused, as
//! do its parking and its channels. `tests/plumbing.rs` shows both.
//!
//! Read `spawn.rs` first, for [`Thread`]. A [`WorkerThread`] is a thread with a [`Channel`] that wakes it. [`AtThreadExit`]
//! and [`without_sigpipe`] are for the program's threads too.

mod at_exit;
mod channel;
mod no_unload;
mod signals;
mod spawn;
mod worker;

pub use at_exit::AtThreadExit;
pub use channel::Channel;
pub use signals::without_sigpipe;
pub use spawn::Thread;
pub use worker::WorkerThread;
