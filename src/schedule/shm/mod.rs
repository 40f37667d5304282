//! Describes a collective among the ranks of one host, which all map one shared segment.
//!
//! A call is a sequence of steps. In a step, each writer copies a piece of its data into a data buffer and then sets
//! the sequence flag in its step header. Each reader waits for the flags and takes what it needs. A rank has a few
//! step headers and data buffers, which it uses in rotation. Where a writer has a different piece for each reader, its
//! data buffer is divided into one section for each peer.
//!
//! Read `schedule.rs` first. `geometry.rs` says where the data buffers and their sections are.

mod geometry;
mod schedule;

#[cfg(test)]
pub use geometry::BUFFERS_PER_RANK;
pub use geometry::{
    DATA_BUFFER_BYTES, Geometry, HEADERS_PER_RANK, INLINE_BYTES, MAX_PIECE_BYTES, PIECE_ALIGNMENT, WINDOW,
};
pub use schedule::{RankSet, ShmAlgorithm, ShmSchedule, is_two_shot_result_step, two_shot_share};
