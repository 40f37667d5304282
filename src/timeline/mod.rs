//! The files in which `GXCL_TIMELINE` records when a rank's calls and ranges start and end.
//!
//! Each rank of each communicator writes one. Read `format.rs` first. `gxcl timeline` merges them.

mod format;
mod reader;
mod writer;

pub use format::{Event, EventKind, FILE_EXTENSION, Header, Transfer};
pub use reader::RankTimeline;
pub(crate) use writer::{OpenEvent, TimelineWriter};
