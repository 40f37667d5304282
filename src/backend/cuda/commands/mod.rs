//! How the host and a running kernel talk without a CUDA call, so that no lock in the driver can hold the host up.
//!
//! They share a `control_block` at the start of a pinned `area`. The host's side is the communicator's proxy thread, or
//! during init the thread that runs the init.
//!
//! | File | Job |
//! |---|---|
//! | `rings.rs`, `command.rs` | copies to and from the GPU; each of the kernel's copy blocks serves one ring |
//! | `posts.rs` | the collectives, sends and receives of a proxied launch |
//! | `reports.rs` | what any launch says of its progress and its waits |
//! | `sizes.rs` | the limits |

mod area;
mod command;
mod control_block;
mod posts;
mod reports;
mod rings;
mod sizes;

pub use area::{LaunchAnnouncement, StagingArea};
pub use reports::{AwaitedPeers, BlockStatus, CallRecord, Lengths, StartedLaunch};
pub use rings::{CommandRings, SyncPoint};
pub use sizes::*;
