//! The limits that every layer must respect.

use crate::error::{Result, error};
use std::fmt::Display;

/// A communicator has at most this many ranks.
pub const MAX_RANKS: usize = 4096;

/// No machine addresses more bytes than this, so a larger buffer is a mistake, such as a negative count.
pub(crate) const MAX_BUFFER_BYTES: usize = 1 << 56;

/// Checks a caller's number of ranks for a new communicator.
pub(crate) fn check_rank_count(ranks: impl TryInto<usize> + Copy + Display) -> Result<usize> {
    match ranks.try_into() {
        Ok(count @ 1..=MAX_RANKS) => Ok(count),
        _ => Err(error!(InvalidArgument, "{ranks} ranks are out of range: give 1 to {MAX_RANKS}")),
    }
}
