//! `gxcl run`: starts a program as the ranks of one job on this host.
//!
//! The tool forks a supervisor, which starts the ranks. Each of the two adopts orphans and kills whatever is left when
//! the other exits, so a SIGKILL to either one leaves no descendant behind. All stay in one process group, so the
//! terminal treats the job as one program. Both processes have a single thread.
//!
//! Start with `command.rs`, then `supervisor.rs`. `process.rs` and `signals.rs` wrap the system calls.

mod command;
mod cpus;
mod ggml;
mod gloo;
mod installation;
mod preload;
pub mod process;
mod signals;
mod supervisor;

pub use command::{Options, main, rank_count};
