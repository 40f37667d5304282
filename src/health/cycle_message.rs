//! The words in which a cycle of waits is reported.

use crate::error::{Error, error};

const MAX_WAITS_SHOWN: usize = 6;

/// Describes a cycle among `rank_count` ranks. Each of `waits` is a clause such as "rank 0 is in X and waits for rank
/// 1".
pub fn describe_cycle(rank_count: usize, mut waits: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<String> = waits.by_ref().take(MAX_WAITS_SHOWN).collect();
    if waits.next().is_some() {
        shown.push("and so on".to_owned());
    }
    format!("{rank_count} ranks wait for each other in a cycle: {}", shown.join("; "))
}

/// Returns the error for a cycle of calls that the ranks make one after another.
pub fn cycle_of_calls(description: &str) -> Error {
    error!(InvalidUsage, "{description}; reorder the calls, or put those that depend on each other in one group")
}
