//! The order of the calls in a group.
//!
//! The calls of a group run together, except that where one writes bytes that another reads or writes, the earlier takes
//! effect first. This folder works that out when the group ends, on the thread that ends it, before anything runs. So a
//! group that is refused here has had no effect. `dependencies.rs` enforces the result.
//!
//! Read `planner.rs` first. It matches sends to self (`self_sends.rs`) and checks cheaply whether any calls share memory
//! (`access.rs`). Only if some do, `graph.rs` builds the dependency graph from what `conflicts.rs` finds, with the
//! copies of `snapshots.rs`.

mod access;
mod conflicts;
mod graph;
mod group;
mod planner;
mod self_sends;
mod snapshots;

pub use access::{AccessMode, for_each_access};
pub use group::{GroupCall, GroupMember};
pub use planner::GroupPlanner;
pub use self_sends::refuse_unmatched_self_send;
