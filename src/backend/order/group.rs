//! A group as the planner sees it.

use crate::backend::operation::Operation;
use crate::backend::shared_state::SharedState;
use std::sync::Arc;

/// A communicator that has calls in the group. Several can be ranks of one job.
pub struct GroupMember {
    pub shared: Arc<SharedState>,
    /// How many calls that run in order it has issued before the group. Equal numbers tell which calls of two ranks
    /// match.
    pub ordered_calls_issued: u64,
}

pub struct GroupCall {
    /// An index into the group's members.
    pub member: usize,
    pub operation: Operation,
    /// For a send to oneself and for its receive, the index of the other among the group's calls.
    pub(super) counterpart: Option<usize>,
}

impl GroupCall {
    pub fn new(member: usize, operation: Operation) -> Self {
        Self { member, operation, counterpart: None }
    }
}
