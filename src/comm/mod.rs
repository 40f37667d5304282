//! Communicators: their handles, their state, and the one way by which a call gets to a back end.
//!
//! A call locks its communicator (`registry`), is checked (`arguments.rs`), and becomes an operation in the queue of
//! the communicator's [`State`](state::State). A blocking call then polls until that is complete (`progress.rs`). A group
//! submits several operations at once (`group.rs`), and a request is the handle of a group that nobody waits for yet
//! (`request.rs`). Read `calls.rs` first, then `state.rs`.
//!
//! Whichever thread holds the lock makes the progress: the one that is in a call, one that waits for a request, or else
//! the communicator's background thread (`background.rs`). `handover` decides which.
//!
//! What this folder exports is public as [`crate::raw`].

mod arguments;
mod background;
mod callbacks;
mod calls;
mod exchange;
mod group;
mod handle_output;
mod handover;
mod info;
mod init;
mod layout;
mod memory;
mod operators;
mod progress;
mod queries;
mod reconfigure;
mod registrations;
mod registry;
mod request;
mod shutdown;
mod split;
mod state;

pub use arguments::{CollectiveArgs, Counts, ReceiveArgs, Reduction, SendArgs};
pub use exchange::ExchangeArgs;
pub use group::Group;
pub use handle_output::HandleOutput;
pub use init::{Blocking, InitOptions};
pub use memory::{device_or_host_alloc, device_or_host_free, host_alloc, host_free};
pub use operators::ScalarResidence;
pub use progress::Status;
pub use queries::Route;
pub use registrations::Registration;
pub use registry::CommHandle;
pub use request::Request;
#[cfg(test)]
pub(crate) use state::State;
