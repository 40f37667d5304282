//! Carries operations whose buffers are in GPU memory, which the host back end's engines cannot touch.
//!
//! Where any rank has a GPU, all ranks cut each collective into the same *chunks*, and run each chunk as a collective
//! of its own on *slots* in host memory. While the ranks work on one chunk, the next is loaded into a slot and the one
//! before is unloaded. Every chunk bears the descriptor of the whole call, so that is what the ranks agree on. Some
//! collectives bypass the host, and run over peer memory. Sends and receives keep their protocol, and pass through
//! slots packet by packet.
//!
//! The proxy thread runs all of this. On a rank without a GPU, the thread that drives the communicator does.
//!
//! Read `path.rs` first.
//!
//! | File | Job |
//! |---|---|
//! | `path.rs` | the stages of one collective |
//! | `control_steps.rs` | the small collectives by which the ranks agree on how to go on |
//! | `chunks.rs`, `peer_memory.rs` | the two ways in which the data of a collective travels |
//! | `packets.rs` | sends, receives and local copies |
//! | `stall.rs` | why a kernel that makes no progress never will |
//! | `slots.rs`, `copier.rs` | where the slots are, and how data gets in and out of them |

mod chunks;
mod control_steps;
mod copier;
mod packets;
mod path;
pub mod peer_memory;
mod slots;
mod stall;

pub use control_steps::vote;
pub use copier::{Copier, launches_overlapped};
pub use path::StagedPath;
pub use slots::HOST_SLOT_BYTES;
