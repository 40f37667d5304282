//! Finding out what is wrong. Nothing here runs while calls go well, and all of it is safe from any thread.

use crate::error::{Error, Result, error};
use crate::transport::shm::{Board, Departure, Journal};

const REMEDY: &str = "every rank must make the same collective calls in the same order";

/// Looks, without waiting, for a call of this rank that a peer has contradicted.
#[cold]
pub fn audit(board: &Board) -> Result<()> {
    let found = board.peers().find_map(|peer| differing_call(board, peer).or_else(|| refused_send(board, peer)));
    found.inspect(|_| board.raise_alarm()).map_or(Ok(()), Err)
}

/// The error for a peer whose history is known to differ from this rank's.
#[cold]
pub fn mismatch(board: &Board, peer: usize) -> Error {
    board.raise_alarm();
    differing_call(board, peer).unwrap_or_else(|| {
        let latest = |rank| {
            let journal = &board.seat(rank).journal;
            let number = journal.calls().saturating_sub(1);
            let call = journal.entry(number).map(|entry| entry.call.to_string()).unwrap_or_default();
            format!("rank {} is at call {number}, {call}", board.member(rank))
        };
        error!(InvalidUsage, "the ranks are out of step: {}, but {}; {REMEDY}", latest(board.rank), latest(peer))
    })
}

/// Compares the calls that both ranks have made and still remember.
fn differing_call(board: &Board, peer: usize) -> Option<Error> {
    let (low, high) = (board.rank.min(peer), board.rank.max(peer));
    let [first, second]: [&Journal; 2] = [low, high].map(|rank| &*board.seat(rank).journal);
    let (kept, also_kept) = (first.kept(), second.kept());
    let differing = (kept.start.max(also_kept.start)..kept.end.min(also_kept.end)).rev().map_while(|number| {
        let (one, other) = (first.entry(number)?, second.entry(number)?);
        (one.history != other.history).then_some((number, one.call, other.call))
    });
    let (number, one, other) = differing.last()?;
    let (low, high) = (board.member(low), board.member(high));
    Some(if one.chain(0) == other.chain(0) {
        error!(InvalidUsage, "rank {low} and rank {high} disagree on a collective call before call {number}; {REMEDY}")
    } else {
        error!(
            InvalidUsage,
            "collective call {number} differs: rank {low} called {one}, but rank {high} called {other}; {REMEDY}"
        )
    })
}

fn refused_send(board: &Board, peer: usize) -> Option<Error> {
    match board.seat(peer).fate.read()? {
        Departure::Failed { error, sender } if sender == Some(board.member(board.rank)) => Some(error),
        _ => None,
    }
}
