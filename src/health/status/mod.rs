//! The rank status table: what each rank of a host is doing, and whether it is still there.
//!
//! Read `table.rs` first. Each rank's [`RankStatus`] lies in bytes of the shared segment that the transport sets aside.
//! The thread that drives the communicator writes it, the rank's service thread holds its liveness mutex and answers
//! its pings, and any thread of any rank on the host may read it. A [`Report`] is a copy of it, which can also be sent
//! to another host.

mod activity;
mod exit_status;
mod flight_recorder;
mod rank_status;
mod report;
mod ring;
mod stall;
mod table;

pub use activity::{ShrinkState, is_in_call};
pub use flight_recorder::{FlightRecorder, RecordedCall};
pub use rank_status::{PublishedFile, RankStatus};
pub use report::Report;
pub use stall::{CollectiveState, Stall, WaitEdge, describe_call};
pub use table::{LivenessGuard, StatusTable};

// `tests/loom.rs` compiles `ring.rs` with loom's atomics in place of these.
use std::sync::atomic;
