//! Knows how each rank is doing, and finds out what is wrong when a call stalls.
//!
//! Read `fabric.rs` first: a [`Fabric`] opens links to a rank's peers, and asks how they are doing. A peer on the same
//! host answers through the rank status table in `status`. A peer on the network answers through `heartbeats`, into
//! the cache in `peer_status`.
//!
//! The service thread runs `heartbeats` and `status_query`. The thread that drives a communicator runs the state machines
//! that are built on the answers: the [`Monitor`] of a stalled call, the search in [`deadlock`], the
//! [`ReconfigurationWatchdog`] of a split, a grow or a shrink, and the [`ExitNotice`]. None of them blocks, and their
//! callers give them the time.

mod cycle_message;
pub mod deadlock;
mod exit_notice;
mod fabric;
mod failed_ranks;
mod heartbeats;
mod mismatch;
mod monitor;
mod peer_status;
mod peer_watch;
mod probe;
mod process_status;
mod reconfiguration;
mod silent_ranks;
mod status;
mod status_client;
mod status_query;
mod status_report;
mod wait;

pub use exit_notice::ExitNotice;
pub use fabric::{Fabric, Network, PeerLocation};
pub use failed_ranks::{adopt_lost_ranks, exit_before_call, failed_ranks, publish_failed_ranks, query_peers};
pub use heartbeats::Heartbeats;
pub use mismatch::{check_for_mismatch, mismatch_in_segment, mismatch_with_report, unconfirmed_peers};
pub use monitor::Monitor;
pub use peer_status::{PeerAnswer, PeerStatusCache, QueryId};
pub use process_status::{CommunicatorStatus, ProcessStatus, RankSummary};
pub use reconfiguration::{ChosenBy, ReconfigurationWatchdog, Shrink};
pub use status::{CollectiveState, LivenessGuard, RankStatus, StatusTable};
pub use status_client::{StatusAccess, process_status, status_of, uses_gxcl};
pub use status_query::StatusQuery;
pub use wait::{AwaitedPeer, PeerWait, WaitDescription, WaitReason};
