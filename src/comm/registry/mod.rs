//! The table of live communicators, and the ways to lock one.
//!
//! Read `table.rs` first, which says what a handle is. A [`Guard`] is a locked communicator, and `locking.rs` has the
//! ways to get one. `waiter.rs` is for a thread that waits for a request, and `retired.rs` for a communicator's end.

mod guard;
mod locking;
mod retired;
mod table;
mod waiter;

pub use guard::{Guard, OnUnlock};
pub use retired::Retired;
pub use table::CommHandle;
pub use waiter::Waiter;
