//! Relay sessions under gxcl's own coordinator. `tests/ruccl` has the sessions that are shared with ruCCL.
//!
//! The coordinator and each rank are processes of their own. Read `support/relay.rs` first, and then `calls.rs`.

mod calls;
mod coordinator;
mod failures;
mod network;
mod requests;
