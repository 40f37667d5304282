//! The TCP byte stream under a network link, in `stream.rs`. The thread that drives the communicator reads and writes
//! it; `transport::connection` makes the connection.

mod stream;

pub use stream::TcpStream;
