//! Shared memory between the ranks of one host.
//!
//! All ranks of a communicator on one host map one shared segment. Collectives go through its step headers and data
//! buffers, which `backend::collectives::shm` drives. Each pair of ranks also has links in it, which are mapped on
//! first use. Large buffers from `gxclHostAlloc` can skip the segment, because peers read them directly.
//!
//! No thread belongs to this folder: the code runs on whichever thread drives a call. Read `layout.rs` first, which
//! says what is in the segment, and then `segment.rs`. `order` has the rules by which ranks take turns on that memory.

pub mod arena;
mod layout;
mod link;
mod link_layout;
mod order;
mod segment;
mod zero_copy;

pub use layout::{AtomicRankSet, GPU_SCRATCH_BYTES, RankSlot};
pub use link::ShmLink;
pub use order::{Awaited, PeerProgress};
pub use segment::{Segment, SegmentView};
pub use zero_copy::{BufferRole, PeerMappings, offer_buffer};
