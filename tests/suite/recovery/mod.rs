//! Carrying on after a failure, as `docs/guides/recovery.md` describes it: revoke, the list of failed ranks, shrink and grow.
//!
//! In some tests each rank is a process, and in others one thread drives all ranks. Read `shrink.rs` first.

mod grow;
mod revoke;
mod shrink;
mod survivors;
