//! Assertions on how a job has ended.

use super::job::Job;
use super::rank::{Failure, Rank};
use crate::error::ErrorKind;
use std::time::Duration;

/// Returns whether the failure's message names the rank of this process.
pub fn names_process(failure: &Failure, process: usize) -> bool {
    let Some(rank) = failure.members.iter().position(|&member| member == process) else { return false };
    let name = format!("rank {rank}");
    let message = failure.error.message();
    let mut texts_after_name = message.split(&name).skip(1);
    texts_after_name.any(|text| !text.starts_with(|next: char| next.is_ascii_digit()))
}

pub fn assert_no_failure(job: &Job) {
    assert!(job.failures().next().is_none(), "a false alarm");
    assert!(job.ranks.iter().all(Rank::has_done_all_steps), "a rank has ended early");
}

pub fn assert_all_failed_once(job: &Job) {
    assert_eq!(job.failures().count(), job.ranks.len());
}

/// Asserts that the first failure of every other rank is of this kind, and names the victim. It must have come within
/// `limit` of the fault, or of the call if that was later.
pub fn assert_blamed(job: &Job, victim: usize, kind: ErrorKind, fault_at: Duration, limit: Duration) {
    for (process, rank) in job.ranks.iter().enumerate() {
        if process == victim {
            continue;
        }
        let failure = rank.failures.first().expect("every survivor fails");
        let blames_victim = failure.error.kind() == kind && names_process(failure, victim);
        assert!(blames_victim, "process {process} does not blame {victim}");
        let is_in_time = failure.returned_at <= failure.called_at.max(fault_at) + limit;
        assert!(is_in_time, "process {process} is late for a fault at {fault_at:?}");
    }
}

/// Asserts that all other ranks have shrunk to one communicator, and have done all their steps on it.
pub fn assert_recovered_from(job: &Job, victims: &[usize]) {
    let survivors: Vec<_> = (0..job.ranks.len()).filter(|process| !victims.contains(process)).collect();
    for &process in &survivors {
        let rank = &job.ranks[process];
        assert!(rank.members == survivors && rank.has_done_all_steps(), "no recovery from {victims:?}");
    }
}
