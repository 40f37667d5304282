//! Turns operations into the words that tell a kernel to carry them out with its peers. Nothing here has any effect.
//!
//! `group.rs` says which ranks and which calls that is. `call.rs` and `transfer.rs` each encode one operation, with the
//! addresses that `buffers.rs` gives. `direct.rs` puts together those of a launch that needs no proxy thread.

mod buffers;
mod call;
mod direct;
mod group;
mod transfer;

pub use buffers::BufferMap;
pub use call::{KernelCall, Region};
pub use direct::{DirectWork, LaunchBlocks};
pub use group::GpuGroup;
pub use transfer::{Direction, KernelTransfer};
