//! Links over TCP, or over an RDMA pipe beside it. The service thread makes the connections, on demand; the rank's own
//! thread uses them.

mod conduit;
mod gauge;
mod link;
mod news;
mod switchboard;

pub use conduit::Conduit;
pub use link::TcpLink;
pub use news::News;
pub use switchboard::Switchboard;
