//! The server of one relay session. It runs on one thread, and never blocks on a rank.
//!
//! Read `server.rs` first: it has the event loop. `listener.rs` holds a connection until it has sent a Join, and
//! `members.rs` from then on. `collectives.rs` collects the ranks' requests for a collective, and `routing.rs` builds
//! the replies. `transfers.rs` matches sends with receives, which wait in the tables of `unmatched.rs`.

mod collectives;
mod listener;
mod members;
mod routing;
mod server;
mod transfers;
mod unmatched;

pub use server::{Coordinator, CoordinatorOptions};
