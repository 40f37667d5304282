//! Describes a collective over links between pairs of ranks.
//!
//! A call's buffers are cut into *stripes*. For each stripe, a rank has a list of ops: sends, receives and local work,
//! grouped into a few *rounds*. A [`Pipeline`] overlaps the rounds of neighbouring stripes, one *pipeline step* at a
//! time.
//!
//! Read `schedule.rs` first, and then `ops.rs`. The algorithms are in `reductions.rs` and `data_movement.rs`, and
//! write their ops through `builder.rs`.

mod builder;
mod data_movement;
mod hop_deadline;
mod ops;
mod pipeline;
mod reductions;
mod schedule;
mod stripe;
mod topology;

pub use hop_deadline::HopTimeout;
pub use ops::{BufferKind, BufferRange, Op, Reduction};
pub use pipeline::Pipeline;
pub use schedule::{LinkAlgorithm, LinkSchedule, RankCall};
#[cfg(test)]
pub(super) use stripe::Stripe;
pub use topology::Topology;
