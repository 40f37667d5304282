//! Tests the `gxcl` tool as a user runs it, with one file for each subcommand.
//!
//! `gxcl plan` is tested by tests/models.py, and `gxcl trace` there and by tests/suite/traces.rs.

mod coordinator;
mod doctor;
mod perf;
mod run;
mod status;
mod support;
