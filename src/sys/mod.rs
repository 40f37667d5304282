//! What gxcl needs from Linux and from raw memory, behind safe interfaces.
//!
//! gxcl runs inside another program's process. So everything here must survive a fork, a refused allocation and the
//! program's signals, and must not disturb the program. Any thread may use it. Read `view.rs` first, because every data
//! path uses its types, and then `process.rs`, which has the rules for forks.
//!
//! - Memory: `view`, `scratch`, `memory`, `heap`, `cache`, `copy` and `tuned_copier`.
//! - Threads and locks: `thread`, `lock`, `liveness_mutex`, `waker`, `interrupt` and `process`.
//! - Time: `clock` and `deadline`.
//! - Networks: `socket`, `address`, `interfaces`, `name_lookup` and `verbs`.
//! - The host: `cpu`, `descriptor_limit`, `identity` and `random`.
//!
//! In the library's unit tests, the simulation takes the place of the sockets, the clock and the random numbers.
#![allow(unsafe_code)]

mod address;
pub mod cache;
pub mod clock;
pub mod copy;
pub mod cpu;
mod deadline;
pub mod descriptor_limit;
pub mod heap;
pub mod identity;
pub mod interfaces;
pub mod interrupt;
mod liveness_mutex;
mod lock;
mod memory;
pub mod name_lookup;
mod path_statistics;
pub mod process;
mod random;
mod scratch;
#[cfg_attr(test, path = "../simulation/socket.rs")]
pub mod socket;
pub mod thread;
pub mod tuned_copier;
pub mod verbs;
mod view;
mod waker;

pub use deadline::{Deadline, Stopwatch, wait_until};
pub use liveness_mutex::LivenessMutex;
pub use lock::{TryLock, lock};
pub use memory::{Access, Mapping, MemoryFile, PAGE, is_readable, total_memory};
pub use path_statistics::{ConnectionHealth, PathStatistics};
pub use random::random;
pub use scratch::Scratch;
pub use view::{View, ViewMut};
pub use waker::Waker;
