//! From the calls of a group, in the order in which they were made, to the operations that carry it out.

use super::access::{Access, AccessMode, list_accesses, sort_accesses};
use super::graph::add_dependencies;
use super::group::{GroupCall, GroupMember};
use super::self_sends::{Candidates, match_self_sends, turn_into_copies};
use crate::error::Result;

/// It keeps its memory from one group to the next, so a group whose calls share nothing allocates nothing.
#[derive(Default)]
pub struct GroupPlanner {
    candidates: Candidates,
    accesses: Vec<Access>,
}

impl GroupPlanner {
    /// Replaces sends to self by copies, and adds dependencies between calls whose buffers overlap.
    pub fn plan(&mut self, calls: &mut Vec<GroupCall>, members: &[GroupMember]) -> Result<()> {
        match_self_sends(calls, members, &mut self.candidates)?;
        if calls.len() > 1 && self.has_overlapping_buffers(calls, members) {
            return add_dependencies(calls, members);
        }
        turn_into_copies(calls);
        calls.retain(|call| call.counterpart.is_none());
        Ok(())
    }

    /// Whether any call writes bytes that another reads or writes, with nothing else to order the two. It takes one sort.
    fn has_overlapping_buffers(&mut self, calls: &[GroupCall], members: &[GroupMember]) -> bool {
        // One rank's collectives run in order anyway, so in a group of collectives they can count as a single call.
        let has_only_collectives = calls.iter().all(|call| call.operation.call.runs_in_order());
        if has_only_collectives && members.len() == 1 {
            return false;
        }
        list_accesses(calls, members, &mut self.accesses);
        sort_accesses(&mut self.accesses);
        let mut all = FurthestEnds::default();
        let mut writes = FurthestEnds::default();
        for access in &self.accesses {
            let owner = if has_only_collectives { calls[access.call].member } else { access.call };
            let conflicting = if access.mode == AccessMode::Write { &all } else { &writes };
            if access.start < conflicting.of_others_than(owner) {
                return true;
            }
            all.add(owner, access.end);
            if access.mode == AccessMode::Write {
                writes.add(owner, access.end);
            }
        }
        false
    }
}

/// The highest `end` address so far with its `owner`, and the highest of any other owner. The second keeps a call in
/// place from seeming to conflict with itself.
#[derive(Default)]
struct FurthestEnds {
    owner: usize,
    end: usize,
    end_of_others: usize,
}

impl FurthestEnds {
    fn of_others_than(&self, owner: usize) -> usize {
        if owner == self.owner { self.end_of_others } else { self.end }
    }

    fn add(&mut self, owner: usize, end: usize) {
        if owner == self.owner {
            self.end = self.end.max(end);
        } else if end > self.end {
            *self = Self { owner, end, end_of_others: self.end };
        } else {
            self.end_of_others = self.end_of_others.max(end);
        }
    }
}
