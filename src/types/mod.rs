//! The plain values that every layer shares. Nothing here does I/O, and any thread may use it.
//!
//! Read `descriptor.rs` first: a [`Descriptor`] is what all ranks must agree on in a collective call, and it is made of an
//! [`ElementType`] and an [`Operator`]. A [`Message`] describes a send or a receive, and [`Progress`] is what every state
//! machine's `poll` returns.

mod descriptor;
mod element;
mod hash;
mod limits;
mod map;
mod message;
mod operator;
mod progress;
mod words;

pub use descriptor::CollectiveKind;
pub(crate) use descriptor::Descriptor;
pub use element::ElementType;
pub(crate) use hash::{mix, unmix};
pub use limits::MAX_RANKS;
pub(crate) use limits::{MAX_BUFFER_BYTES, check_rank_count};
pub(crate) use map::FastMap;
pub(crate) use message::Message;
pub use operator::Operator;
pub(crate) use progress::Progress;
pub(crate) use words::{WordReader, WordWriter};
