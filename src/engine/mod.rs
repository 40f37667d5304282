//! State machines that carry out calls. They never block and never read a clock.

pub mod board;
mod collective;
mod mailbox;

pub use collective::{Collective, Layout, Scalar, Span};
pub use mailbox::{Mailbox, Receive, Transfer, serve_self};
