//! Carries the operations of a proxied launch, whose buffers the host back end's engines cannot touch.
//!
//! Where any rank has a GPU, all ranks cut each collective into the same *chunks*, and run each chunk as a step on
//! *slots* in host memory. While the ranks work on one chunk, the next is loaded into a slot and the one before is
//! unloaded. The call is recorded once, before its first step, so the whole call is what the ranks agree on. Sends and
//! receives keep their protocol, and pass through slots packet by packet. What the kernels can carry among themselves is
//! passed on to `kernel_path` instead.
//!
//! The proxy thread runs all of this. On a rank without a GPU, the thread that drives the communicator does.
//!
//! Read `path.rs` first.
//!
//! | File | Job |
//! |---|---|
//! | `path.rs` | the stages of one collective |
//! | `chunks.rs` | the chunks of a collective, and `counts.rs` the step before those of an AlltoAllv |
//! | `subtrees.rs` | the chunks of an all-reduce that the GPUs of each host have begun |
//! | `packets.rs` | sends, receives and local copies |
//! | `stall.rs` | why a kernel that does not copy never will |
//! | `slots.rs`, `copier.rs` | where the slots are, and how data gets in and out of them |

mod chunks;
mod copier;
mod counts;
mod packets;
mod path;
mod slots;
mod stall;
mod subtrees;

pub use copier::launches_overlapped;
pub use path::StagedPath;
pub use slots::HOST_SLOT_BYTES;
