//! Puts a cycle of events into words.

use super::rules::{Event, Rules};
use super::snapshot::RankId;
use crate::error::{Error, error};
use crate::health::cycle_message::{cycle_of_calls, describe_cycle};
use std::collections::BTreeSet;

/// The part of a cycle that runs through one process, up to an operation that waits for another rank.
struct Leg {
    /// The event that the leg before this one waits for.
    entry: Event,
    rank: RankId,
    operation: usize,
    awaited_rank: usize,
}

/// Describes a cycle. `remote_host_of` names the host of a rank, unless that is this process's host.
pub fn describe(rules: &Rules, cycle: &[Event], remote_host_of: impl Fn(RankId) -> Option<String>) -> String {
    let legs = legs_of(cycle);
    let communicators: BTreeSet<u64> = cycle.iter().filter_map(|event| Some(event.rank()?.communicator)).collect();
    let name = |rank: RankId| {
        if communicators.len() == 1 {
            return format!("rank {}", rank.rank);
        }
        // The low half of the id is the name that `gxcl status` gives the communicator.
        format!("rank {} of communicator {:08x}", rank.rank, rank.communicator as u32)
    };
    let describe_leg = |leg: &Leg| {
        let call = &rules.operation(leg.rank, leg.operation).call;
        let mut text = format!("{} is in {call} and waits for rank {}", name(leg.rank), leg.awaited_rank);
        if let Some(held_up) = describe_held_up_call(rules, leg) {
            text += &format!(", which holds up {held_up}");
            if let Some(entry_rank) = leg.entry.rank().filter(|&entry_rank| entry_rank != leg.rank) {
                text += &format!(" of {}", name(entry_rank));
            }
        }
        if let Some(host) = remote_host_of(leg.rank) {
            text += &format!(" (rank {} is on host {host})", leg.rank.rank);
        }
        text
    };
    let ranks: BTreeSet<RankId> = legs.iter().map(|leg| leg.rank).collect();
    describe_cycle(ranks.len(), legs.iter().map(describe_leg))
}

/// Returns the error for a cycle that no thread can end.
pub fn error_for(cycle: &[Event], description: &str) -> Error {
    if !cycle.iter().any(|event| matches!(event, Event::Release { .. })) {
        return cycle_of_calls(description);
    }
    error!(
        InvalidUsage,
        "{description}; calls of a group that share memory run in order, so reorder the calls, or give them separate \
         buffers"
    )
}

/// Names the call that the previous leg waits for, unless that is simply the waiting rank's next.
fn describe_held_up_call(rules: &Rules, leg: &Leg) -> Option<String> {
    if let Some(call) = rules.call_of(leg.entry) {
        return Some(format!("the later {call}"));
    }
    (leg.entry.rank() != Some(leg.rank)).then(|| "the next call".to_owned())
}

/// Splits the cycle where it passes from one rank to a peer. The lowest rank comes first, so that all members agree.
fn legs_of(cycle: &[Event]) -> Vec<Leg> {
    let on_ranks: Vec<Event> = cycle.iter().copied().filter(|event| event.rank().is_some()).collect();
    let mut legs = Vec::new();
    let mut entries = Vec::new();
    for (index, &event) in on_ranks.iter().enumerate() {
        let next = on_ranks[(index + 1) % on_ranks.len()];
        if let Event::Completion { rank, operation } = event
            && let Some(awaited) = next.rank().filter(|&awaited| awaited != rank)
        {
            legs.push(Leg { entry: event, rank, operation, awaited_rank: awaited.rank });
            entries.push(next);
        }
    }
    // Each leg starts at the event that the one before it waits for.
    let leg_count = legs.len();
    for (index, entry) in entries.into_iter().enumerate() {
        legs[(index + 1) % leg_count].entry = entry;
    }
    let lowest = (0..leg_count).min_by_key(|&index| legs[index].rank).unwrap_or(0);
    legs.rotate_left(lowest);
    legs
}
