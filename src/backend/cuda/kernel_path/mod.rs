//! The proxy thread's part in the calls that kernels carry out among themselves.
//!
//! In a direct launch that part is only to look now and then: `path.rs` copies the kernel's calls to the flight recorder,
//! and `watch.rs` follows its blocks. If they stall, `stall.rs` tells `health` whom they wait for.
//!
//! In a proxied launch the proxy thread also posts the work when it is due: the collectives in `path.rs`, and the sends
//! and receives in `transfers.rs`. The kernels speak the same protocol either way, so ranks need not launch alike.

mod path;
mod stall;
mod transfers;
mod watch;

pub use path::{CallNumber, KernelPath};
pub use stall::silent_kernel;
