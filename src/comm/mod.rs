//! Communicators: their state, the checking and grouping of calls, and waiting.

mod api;
pub(crate) mod calls;
mod control;
mod core;
mod device;
pub(crate) mod exchange;
mod exit;
pub(crate) mod group;
pub(crate) mod hints;
mod layout;
pub(crate) mod lifecycle;
pub(crate) mod operators;
mod payloads;
mod poll;
mod recorder;
pub(crate) mod recovery;
mod registry;
pub(crate) mod relayed;
pub(crate) mod request;
mod seated;
mod sleep;
mod split;
mod task;
mod wait;
mod worker;

pub use api::{Communicator, Element, Route};
pub use payloads::{Arrivals, Chunk, Part, Payload, Received, SparePool};
pub(crate) use registry::Handle;
#[cfg(test)]
pub(crate) use {self::core::Core, self::task::Task, self::task::Work, wait::tick};

/// How a call that did not fail ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // so that a `Result` of it is returned in two registers
pub(crate) enum Status {
    /// Complete, or deferred to the end of a group.
    Done,
    InProgress,
}
