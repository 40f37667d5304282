//! Describes a collective over links between pairs of ranks.
//!
//! A call's buffers are cut into *stripes*. For each stripe, a rank has a list of ops: sends, receives and local work,
//! grouped into a few *rounds*. A [`Pipeline`] says when each round of each stripe may start, so that many stripes are in
//! flight at once.
//!
//! Data crosses to a host once. It enters through one of the host's ranks, its *leader*, which passes it on over shared
//! memory. The ranks of a host take turns at that, from stripe to stripe.
//!
//! Read `schedule.rs` first, and then `ops.rs`. The algorithms are in `algorithms`, and write their ops through
//! `builder.rs`. Those that reduce also use `operands.rs`.

mod algorithms;
mod builder;
mod hop_deadline;
mod operands;
mod ops;
mod partition;
mod pipeline;
mod schedule;
mod topology;

pub use hop_deadline::{HopTimeout, hop_depth};
#[cfg(test)]
pub(super) use ops::Operand;
pub use ops::{BufferKind, BufferRange, Op, Work};
pub use pipeline::Pipeline;
pub use schedule::{LinkAlgorithm, LinkSchedule, RankCall, Rounds};
pub use topology::{Grouping, Topology};
