//! The layer exchange under load and in trouble. `c_tests/exchange.c` has its plain uses and its refusals.
//!
//! Each rank is a process whose main thread makes the calls, while a thread of the library moves the bulk parts. Read
//! `layer.rs` first, which is the helper that most of these tests use.

mod failures;
pub mod layer;
mod overlap;
pub mod patterns;
