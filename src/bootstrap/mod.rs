//! How ranks find each other.
//!
//! A unique id names a *root*: the service thread of one process. Every rank dials it, proves that it knows the id's
//! secret, and takes part in three rounds of all-gather. The first exchanges cards. The ranks of a host then fetch
//! their board from the first of them, and the second round says who sits where. If that is more than one board, the
//! third exchanges TCP addresses.

mod addresses;
mod card;
mod channel;
mod codec;
mod dialer;
mod errands;
mod heartbeats;
mod id;
mod join;
mod launcher;
mod roster;
mod service;
mod session;
mod status;
mod upgrade;

pub(crate) use addresses::usable as usable_interfaces;
pub(crate) use id::Invitation;
pub use id::UniqueId;
pub(crate) use join::{Join, Membership};
pub(crate) use launcher::Launch;
pub use launcher::is_launched;
pub(crate) use roster::Roster;
#[cfg(test)]
pub(crate) use service::runner;
pub use status::status_of;
