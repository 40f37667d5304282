//! The root's side of a rendezvous.
//!
//! A session is a fixed number of all-gather rounds among its members: the ranks that have proved the keys. In each
//! round every member sends one contribution, and the root then sends every member the table of all contributions. That
//! costs the root one connection for each rank, and traffic that grows with the square of their number.
//!
//! Read `rounds.rs` first, with `member.rs` beside it. `delivery.rs` makes sure that the members get the last table,
//! and `table.rs` holds all sessions of a process. `protocol.rs` is what a member's side needs to know too.

mod delivery;
mod member;
mod protocol;
mod rounds;
mod table;
#[cfg(test)]
mod tests;

pub use protocol::{CONTRIBUTION, Reminders, TIMED_OUT, WAIT_REPORT, init_timed_out};
pub use table::{SessionKind, Sessions};
