//! Links over TCP. The service thread makes the connections, on demand; the rank's own thread uses them.

mod link;
mod switchboard;

pub use link::TcpLink;
pub use switchboard::{Errand, Switchboard};
