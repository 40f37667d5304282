//! Finds the pairs of calls that touch the same bytes.
//!
//! It goes through the calls in order, and keeps for each interval of memory its last writer and the readers since. A
//! call conflicts with those alone, since they in turn conflict with all that came before. So a chain of n calls gives n
//! pairs, and takes n log n steps.

use super::access::{Access, AccessMode, sort_accesses};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    ReadAfterWrite,
    WriteAfterWrite,
    WriteAfterRead,
}

/// Two calls, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conflict {
    pub earlier: usize,
    pub later: usize,
    pub hazard: Hazard,
}

/// Returns enough conflicts to order every two calls that share memory, sorted and each once.
pub fn find_conflicts(accesses: &[Access]) -> Vec<Conflict> {
    let written = WrittenMemory::of(accesses);
    let mut finder = ConflictFinder::default();
    // Many calls may read one buffer that nothing writes. Leaving those out keeps the lists of readers short.
    for access in accesses.iter().filter(|access| written.overlaps(access)) {
        finder.add(access.call, access.mode, access.start..access.end);
    }
    finder.conflicts.sort_unstable();
    finder.conflicts.dedup();
    finder.conflicts
}

/// Every call that shares memory with `call`, however many others come between the two.
pub fn all_calls_conflicting_with(call: usize, accesses: &[Access]) -> impl Iterator<Item = usize> {
    let own = &accesses[accesses.partition_point(|it| it.call < call)..accesses.partition_point(|it| it.call <= call)];
    let conflicts = |a: &Access, b: &Access| {
        a.start < b.end && b.start < a.end && (a.mode == AccessMode::Write || b.mode == AccessMode::Write)
    };
    accesses.iter().filter(move |other| own.iter().any(|it| conflicts(it, other))).map(|other| other.call)
}

/// The writes of a group, sorted, and joined where they overlap.
struct WrittenMemory(Vec<Access>);

impl WrittenMemory {
    fn of(accesses: &[Access]) -> Self {
        let mut writes: Vec<_> = accesses.iter().copied().filter(|access| access.mode == AccessMode::Write).collect();
        sort_accesses(&mut writes);
        writes.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        Self(writes)
    }

    fn overlaps(&self, access: &Access) -> bool {
        let first_candidate = self.0.partition_point(|write| write.end <= access.start);
        self.0.get(first_candidate).is_some_and(|write| write.start < access.end)
    }
}

#[derive(Clone, Default)]
struct Interval {
    end: usize,
    writer: Option<usize>,
    readers: Vec<usize>,
}

#[derive(Default)]
struct ConflictFinder {
    /// By their start. They do not overlap.
    intervals: BTreeMap<usize, Interval>,
    conflicts: Vec<Conflict>,
}

impl ConflictFinder {
    /// Adds one access of `call`. Calls must come in order.
    fn add(&mut self, call: usize, mode: AccessMode, range: Range<usize>) {
        self.cover(range.clone());
        let mut report = |earlier, hazard| {
            if earlier != call {
                self.conflicts.push(Conflict { earlier, later: call, hazard });
            }
        };
        if mode == AccessMode::Read {
            for (_, interval) in self.intervals.range_mut(range) {
                if let Some(writer) = interval.writer {
                    report(writer, Hazard::ReadAfterWrite);
                }
                interval.readers.push(call);
            }
            return;
        }
        let starts: Vec<_> = self.intervals.range(range.clone()).map(|(&start, _)| start).collect();
        for interval in starts.iter().filter_map(|start| self.intervals.remove(start)) {
            if let Some(writer) = interval.writer {
                report(writer, Hazard::WriteAfterWrite);
            }
            for reader in interval.readers {
                report(reader, Hazard::WriteAfterRead);
            }
        }
        self.intervals.insert(range.start, Interval { end: range.end, writer: Some(call), readers: Vec::new() });
    }

    /// Splits and adds intervals, so that some of them make up exactly this range.
    fn cover(&mut self, range: Range<usize>) {
        self.split_at(range.start);
        self.split_at(range.end);
        let mut position = range.start;
        while position < range.end {
            position = match self.intervals.range(position..range.end).next() {
                Some((&start, interval)) if start == position => interval.end,
                next => {
                    let end = next.map_or(range.end, |(&start, _)| start);
                    self.intervals.insert(position, Interval { end, ..Interval::default() });
                    end
                }
            };
        }
    }

    fn split_at(&mut self, address: usize) {
        if let Some((_, interval)) = self.intervals.range_mut(..address).next_back()
            && interval.end > address
        {
            let upper = interval.clone();
            interval.end = address;
            self.intervals.insert(address, upper);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn two_calls_that_share_bytes_are_ordered_and_only_such_calls_conflict(
            calls in prop::collection::vec((any::<bool>(), 0usize..24, 1usize..8), 2..12)
        ) {
            let mut accesses = Vec::new();
            for (call, &(writes, start, len)) in calls.iter().enumerate() {
                let mode = if writes { AccessMode::Write } else { AccessMode::Read };
                accesses.push(Access { call, mode, start, end: start + len });
            }
            let share = |a: usize, b: usize| {
                let ((a_writes, a_start, a_len), (b_writes, b_start, b_len)) = (calls[a], calls[b]);
                (a_writes || b_writes) && a_start < b_start + b_len && b_start < a_start + a_len
            };
            // For each call, a bit for every call that it comes after.
            let mut after = vec![0u32; calls.len()];
            for Conflict { earlier, later, .. } in find_conflicts(&accesses) {
                prop_assert!(earlier < later && share(earlier, later));
                after[later] |= after[earlier] | 1 << earlier;
            }
            for (later, earlier_calls) in after.iter().enumerate() {
                for earlier in (0..later).filter(|&earlier| share(earlier, later)) {
                    prop_assert!(earlier_calls >> earlier & 1 == 1);
                }
            }
        }
    }
}
