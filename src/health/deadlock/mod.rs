//! Finds cycles of waits among single operations, across ranks, requests and communicators.
//!
//! The monitor's cycle search treats a whole rank as waiting, which is true only of a rank that is in one blocking
//! call. With requests, or with calls of a group that follow each other, two ranks can wait for each other and still go
//! on. So this folder works on a wait-for graph whose nodes are events, such as "this receive completes".
//!
//! 1. A rank whose operations have not moved for 200 ms takes a snapshot of them (`snapshot.rs`).
//! 2. Its process publishes the snapshots of all its ranks, together with those of other processes that they wait for,
//!    directly or not (`process.rs`, `known.rs`, `publication.rs`).
//! 3. Each stalled rank fetches what the peers that it waits for have published (`detector.rs`). So knowledge spreads
//!    against the direction of the waits, and reaches processes that share no communicator.
//! 4. Whenever a process has learnt something, it builds the graph and looks for a cycle (`search.rs`, `rules.rs`,
//!    `graph.rs`).
//!
//! The snapshots are from different moments, and yet no round of confirmation is needed. Each edge says that one event
//! cannot come before another, which stays true however old the snapshots are. Whatever is unknown, or may be in
//! flight, gives no edge.
//!
//! One kind of edge is only a guess: that a rank's next call will come from the thread that made its last one. A cycle
//! that needs such an edge is a warning. Any other cycle is an error.
//!
//! A round takes time in proportion to the operations in the snapshots. It runs in a stall check, on the thread that
//! drives the communicator. Read `snapshot.rs` first, and then `rules.rs`.

mod description;
mod detector;
mod encoding;
mod graph;
mod known;
mod process;
mod publication;
mod rules;
mod search;
mod snapshot;
mod threads;

pub use detector::{DeadlockDetector, StalledRank};
pub use process::current_warning;
pub use publication::latest_publication;
pub use snapshot::{
    CallName, GroupNode, IdleDirection, LinkSnapshot, OperationSnapshot, ProgressMark, QueueSnapshot, TransferSnapshot,
    TransferWait,
};
pub use threads::{RequestWait, note_calling_thread};
