//! How bytes get to and from a GPU without a CUDA call.
//!
//! A kernel that is already running (`../device/kernel.cu`) takes commands from a host thread, through rings in pinned
//! memory. Each block of the kernel serves one *channel*, and each channel has one ring. The host thread is the
//! communicator's proxy thread, or during init the thread that runs the init. Nothing here calls CUDA, so no lock in
//! the driver can hold that thread up.
//!
//! Read `rings.rs` first. `command.rs` says what a command is, `area.rs` is the pinned memory, and `sizes.rs` has the
//! limits.

mod area;
mod command;
mod rings;
mod sizes;

pub use area::{Announcement, StagingArea};
pub use command::{Command, PeerCollective, PeerFormat};
pub use rings::{CommandRings, SyncPoint};
pub use sizes::{DEVICE_SLOT_BYTES, MAX_CHANNELS, MAX_PEER_RANKS, PEER_REGION_BYTES};
