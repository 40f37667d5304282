//! Relay sessions, in which all traffic goes through one server, the coordinator. They are for ranks that cannot reach
//! each other, and for working beside ruCCL, another collectives library that speaks the same protocol.
//!
//! A rank has one TCP connection to the coordinator for collectives, and one or more *rails* for sends and receives. A
//! rail is a further connection, not a network adapter, and a message takes the rail of its tag modulo their number.
//!
//! Each call is one frame, the *request*, which the coordinator answers with one frame, the *reply*. The coordinator
//! checks that the ranks agree and routes whole messages. It never reduces: a rank gets the inputs of all ranks, and
//! reduces them itself.
//!
//! | Part | Job |
//! |---|---|
//! | `backend.rs` | a rank's back end; read it first |
//! | `collectives.rs`, `transfers.rs` | turn a rank's calls into requests, and the replies into its outputs |
//! | `session.rs`, `dialer.rs`, `timeouts.rs` | a rank's connections: joining, heartbeats, leaving and time limits |
//! | `coordinator` | the server |
//! | `connection.rs`, `payload.rs`, `protocol.rs`, `session_id.rs` | what both ends use |
//!
//! A rank's side runs on whichever thread polls the communicator, and a heartbeat thread shares its `Session` under a
//! lock. The coordinator runs on the thread that calls [`Coordinator::run`].

mod backend;
mod collectives;
mod connection;
mod coordinator;
mod dialer;
mod payload;
mod protocol;
mod session;
mod session_id;
mod timeouts;
mod transfers;

pub(crate) use backend::RelayBackend;
pub use coordinator::{Coordinator, CoordinatorOptions};
pub use session_id::SessionId;
