//! RDMA, for InfiniBand and RoCE.
//!
//! A link starts as a TCP connection, on which the peer proves the secret. The two service threads then use that
//! connection to set up a queue pair, in `connection/rdma_setup.rs`. From then on the thread that drives the
//! communicator sends the link's frames through the queue pair. The connection stays open, since nothing else tells a
//! rank that only receives that its peer has exited.
//!
//! Read `pipe.rs` first: it makes a byte stream of RDMA writes. `stream.rs` joins a pipe to its TCP connection.
//! `port.rs` finds this host's ports, and `port_pair.rs` chooses the two that a link uses. `registered_region.rs` lets
//! an adapter send from the user's buffers without a copy.

mod pipe;
mod port;
mod port_pair;
mod registered_region;
mod stream;

pub use pipe::{Pipe, PipeAddress};
pub use port::{PortInfo, RdmaPort, RdmaPorts};
pub use port_pair::choose_port_pair;
pub use registered_region::RegisteredRegion;
pub use stream::RdmaStream;
