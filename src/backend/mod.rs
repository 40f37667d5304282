//! What carries out a communicator's operations.
//!
//! A checked call is an [`Operation`]. It waits in the communicator's [`Queue`] until a [`Backend`] completes it. Read
//! `interface.rs` first, then `queue.rs`, then `host/backend.rs`.
//!
//! | Part | Job |
//! |---|---|
//! | `host`, `cuda`, `relay` | the three back ends; `init.rs` is the stand-in that makes the first two |
//! | `collectives`, `p2p`, `exchange` | the state machines that move data for the host back end |
//! | `order` | the dependencies between the calls of a group that share memory |
//! | `wait.rs` | how a thread spins, yields and sleeps while it drives a back end |
//!
//! One thread at a time runs a back end: the one that holds the communicator's lock. Only [`SharedState`],
//! [`Completion`], [`ExchangeProgress`] and a group's dependency graph are used by several threads at once.

mod buffer;
mod call_timeline;
mod collective;
mod collectives;
mod completion;
pub mod cuda;
mod dependencies;
mod exchange;
mod exchange_progress;
mod fast_path;
mod host;
mod host_memory;
mod init;
mod interface;
mod keyed_queues;
mod operation;
mod order;
mod p2p;
mod queue;
pub mod relay;
mod shared_state;
mod stream;
mod submit;
mod trace_recorder;
mod transfer;
pub mod wait;

pub use buffer::Buffer;
pub use collective::{BlockCounts, Collective, CollectiveCall, Scalar};
use collectives::Collectives;
pub use collectives::shm::FastPathOutcome;
pub use completion::Completion;
pub use cuda::{Device, DeviceInit, DevicePreference};
pub use exchange::{Exchange, Pool, RawPart, RawPayload};
pub use exchange_progress::ExchangeProgress;
#[cfg(test)]
pub use host::HostBackend;
pub use init::InitBackend;
pub use interface::Backend;
pub use operation::{Call, ExchangeCall, Operation, Split};
pub use order::{GroupCall, GroupMember, GroupPlanner, refuse_unmatched_self_send};
pub use queue::Queue;
pub use shared_state::SharedState;
pub use stream::Stream;
pub use submit::{Submitter, submit};
pub use transfer::{ReceiveCall, SendCall};
