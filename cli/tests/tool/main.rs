//! Tests the `gxcl` tool as a user runs it, with one file for each subcommand.
//!
//! `run_hosts` tests `gxcl run --hosts` with a stand-in for ssh, and `sshd` with the real one.
//! `gxcl plan` is tested by tests/plan and tests/models.py, and `gxcl timeline` by tests/suite/timelines.rs.
//! `gxcl trace` is also tested by tests/models.py and tests/suite/traces.rs.

mod closed_pipes;
mod coordinator;
mod doctor;
mod manuals;
mod perf;
mod run;
mod run_hosts;
mod run_nodes;
mod sshd;
mod status;
mod support;
mod terminal;
mod trace;
