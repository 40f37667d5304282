//! RDMA, for InfiniBand and RoCE.
//!
//! A link starts as a TCP connection, which proves the peer. The two service threads then use it to set up a queue pair,
//! and the link's frames go through that instead. The connection stays open, since nothing else tells a rank that only
//! receives that its peer has gone.

mod kept;
mod outlet;
mod pipe;

pub use kept::Kept;
pub use outlet::{Outlet, Outlets, Post};
pub use pipe::{Pipe, PipeAddress};
