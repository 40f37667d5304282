//! The TCP byte stream under a network link, which outlasts the connections that carry it.
//!
//! Read `stream.rs` first. The thread that drives the communicator reads and writes the stream, and the service thread
//! gives it its connections, with the code in `transport::connection`. `connection.rs` is one such connection, which may
//! be encrypted. `resend_buffer.rs` holds the bytes that the next connection may have to carry again.

mod connection;
mod resend_buffer;
mod stream;
#[cfg(test)]
mod tests;

pub use connection::Connection;
pub use stream::{Need, ResumableStream, SharedStream};
