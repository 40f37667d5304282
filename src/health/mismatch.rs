//! Finds and describes collective calls that differ among the ranks. Any thread may call these functions.
//!
//! Each call in a flight recorder has a hash of all calls up to it. So one comparison, at the latest call that two
//! ranks have both begun, shows whether they agree. Only if they do not are the recorders searched for the first
//! difference.

use super::fabric::Fabric;
use super::status::{FlightRecorder, RecordedCall, Report, StatusTable};
use crate::error::{Blame, Error, Result, error};
use crate::health::PeerLocation;
use crate::transport::ExitReason;
use crate::transport::shm::Segment;
use std::time::Duration;

const REMEDY: &str = "every rank must make the same collective calls in the same order";

/// One rank's recent collective calls, oldest first.
#[derive(Clone, Copy)]
struct RankCalls<'a> {
    rank: usize,
    calls: &'a [RecordedCall],
}

/// The latest collective call that one rank has begun.
#[derive(Clone, Copy)]
pub(super) struct LatestCall {
    pub rank: usize,
    pub call: Option<RecordedCall>,
}

/// Fails if a peer is known to have contradicted a call of this rank. It neither asks nor waits.
#[cold]
pub fn check_for_mismatch(fabric: &Fabric) -> Result<()> {
    match find_mismatch(fabric) {
        Some(error) => {
            fabric.status_table().report_mismatch();
            Err(error)
        }
        None => Ok(()),
    }
}

fn find_mismatch(fabric: &Fabric) -> Option<Error> {
    for local_rank in fabric.segment.peers() {
        if let Some(ExitReason::Failed(error)) = fabric.status_table().of(local_rank).exit_status.read()
            && blames_own_call(fabric, &error)
        {
            return Some(error);
        }
        if let Some(error) = compare_in_segment(&fabric.segment, local_rank) {
            return Some(error);
        }
    }
    fabric.network.as_ref()?.statuses.find_status(|peer, status| match status.exit_error(peer) {
        Some(error) if blames_own_call(fabric, &error) => Some(error),
        _ => mismatch_with_report(fabric, peer, status.report.as_ref()?),
    })
}

/// Whether a peer's failure is a mismatch in a call that this rank has made.
fn blames_own_call(fabric: &Fabric, error: &Error) -> bool {
    match error.blame() {
        Blame::MismatchedSend(sender) => sender == fabric.rank,
        Blame::MismatchedCall(number) => number < fabric.own_status().flight_recorder.collectives_begun(),
        Blame::Nobody | Blame::LostRank(_) => false,
    }
}

/// Lists the peers, among the next few, that are not known to have made this rank's latest collective call.
///
/// The list is empty if that call could not end without hearing from every rank. Each peer on the network is sent a
/// query as the iterator yields it, and [`check_for_mismatch`] checks what it answers.
#[cold]
pub fn unconfirmed_peers(fabric: &Fabric) -> impl Iterator<Item = usize> {
    const MAX_PEERS: usize = 16;
    let calls_to_confirm = match fabric.own_status().flight_recorder.latest() {
        Some(latest) if !latest.call.waits_for_all_ranks() => latest.number + 1,
        _ => 0,
    };
    let peer_count = if calls_to_confirm == 0 { 0 } else { MAX_PEERS };
    fabric.peers().take(peer_count).filter(move |&peer| !confirm_or_ask(fabric, peer, calls_to_confirm))
}

/// Returns whether the peer is known to have begun so many collective calls, or to be gone. If not, it is asked.
fn confirm_or_ask(fabric: &Fabric, peer: usize, calls: u64) -> bool {
    const MIN_INTERVAL: Duration = Duration::from_millis(50);
    let network = match fabric.locate(peer) {
        PeerLocation::InSegment(local_rank) => {
            return fabric.status_table().of(local_rank).flight_recorder.collectives_begun() >= calls;
        }
        PeerLocation::Remote(network) => network,
    };
    let is_confirmed = network.statuses.with_status(peer, |status| {
        status.gone.is_some() || status.report.as_ref().is_some_and(|report| report.collectives_begun() >= calls)
    });
    if is_confirmed == Some(true) {
        return true;
    }
    network.statuses.refresh(peer, MIN_INTERVAL);
    false
}

/// Returns the error for a peer in the segment whose calls are known to differ from this rank's.
#[cold]
pub fn mismatch_in_segment(segment: &Segment, peer: usize) -> Error {
    let statuses = StatusTable::new(segment);
    statuses.report_mismatch();
    let latest_of = |local_rank| LatestCall {
        rank: segment.global_rank(local_rank),
        call: statuses.of(local_rank).flight_recorder.latest(),
    };
    compare_in_segment(segment, peer).unwrap_or_else(|| out_of_step(latest_of(segment.rank), latest_of(peer)))
}

/// Returns the error for two ranks whose flight recorders do not show where they began to differ.
pub(super) fn out_of_step(one: LatestCall, other: LatestCall) -> Error {
    let describe = |LatestCall { rank, call }| match call {
        Some(RecordedCall { number, call, .. }) => format!("rank {rank} is at call {number}, {call}"),
        None => format!("rank {rank} has made no call"),
    };
    let number_of = |latest: LatestCall| latest.call.map_or(0, |call| call.number);
    let error = error!(InvalidUsage, "the ranks are out of step: {}, but {}; {REMEDY}", describe(one), describe(other));
    error.blaming(Blame::MismatchedCall(number_of(one).min(number_of(other))))
}

/// Returns the difference between this rank's calls and those in a peer's report, if there is one.
#[cold]
pub fn mismatch_with_report(fabric: &Fabric, peer: usize, report: &Report) -> Option<Error> {
    let ours = &fabric.own_status().flight_recorder;
    let their_call = |number| report.recent_collectives.iter().rfind(|call| call.number == number).copied();
    if !hashes_differ(ours, report.collectives_begun(), their_call) {
        return None;
    }
    first_difference(
        RankCalls { rank: fabric.rank, calls: &ours.recent_calls() },
        RankCalls { rank: peer, calls: &report.recent_collectives },
    )
}

fn compare_in_segment(segment: &Segment, peer: usize) -> Option<Error> {
    let statuses = StatusTable::new(segment);
    let ours = &statuses.own().flight_recorder;
    let theirs = &statuses.of(peer).flight_recorder;
    if !hashes_differ(ours, theirs.collectives_begun(), |number| theirs.get(number)) {
        return None;
    }
    first_difference(
        RankCalls { rank: segment.global_rank(segment.rank), calls: &ours.recent_calls() },
        RankCalls { rank: segment.global_rank(peer), calls: &theirs.recent_calls() },
    )
}

/// Whether two ranks differ in their history hashes at the latest call that both have begun. A waiting rank asks this
/// again and again, so it allocates nothing.
fn hashes_differ(ours: &FlightRecorder, their_count: u64, their_call: impl Fn(u64) -> Option<RecordedCall>) -> bool {
    let Some(latest_in_common) = ours.collectives_begun().min(their_count).checked_sub(1) else { return false };
    match (ours.get(latest_in_common), their_call(latest_in_common)) {
        (Some(ours), Some(theirs)) => ours.history_hash != theirs.history_hash,
        _ => false,
    }
}

/// Describes the first difference among the calls that both ranks have made and still remember. The lower rank is named
/// first, so that both ranks give the same message.
fn first_difference(one: RankCalls, other: RankCalls) -> Option<Error> {
    if one.rank > other.rank {
        return first_difference(other, one);
    }
    for lower_call in one.calls {
        let Some(higher_call) = other.calls.iter().find(|call| call.number == lower_call.number) else { continue };
        if lower_call.history_hash != higher_call.history_hash {
            return Some(describe_difference(one.rank, lower_call, other.rank, higher_call));
        }
    }
    None
}

fn describe_difference(lower: usize, lower_call: &RecordedCall, higher: usize, higher_call: &RecordedCall) -> Error {
    let number = lower_call.number;
    let are_same_call = lower_call.call.extend_history_hash(0) == higher_call.call.extend_history_hash(0);
    let error = if are_same_call {
        error!(
            InvalidUsage,
            "rank {lower} and rank {higher} disagree on a collective call before call {number}; {REMEDY}"
        )
    } else {
        error!(
            InvalidUsage,
            "collective call {number} differs: rank {lower} called {}, but rank {higher} called {}; {REMEDY}",
            lower_call.call,
            higher_call.call
        )
    };
    error.blaming(Blame::MismatchedCall(number))
}
