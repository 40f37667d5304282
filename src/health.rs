//! Finding out what is wrong. Nothing here runs while calls go well, and all of it is safe from any thread.

use crate::error::{Error, ErrorKind, Result, error};
use crate::transport::Fabric;
use crate::transport::shm::{Board, Departure, History};

const REMEDY: &str = "every rank must make the same collective calls in the same order";

/// Looks, without waiting, for a call of this rank that a peer on its board has contradicted.
#[cold]
pub fn audit(board: &Board) -> Result<()> {
    let found = board.peers().find_map(|peer| differing_call_on(board, peer).or_else(|| refused_send(board, peer)));
    found.inspect(|_| board.raise_alarm()).map_or(Ok(()), Err)
}

/// The error for a peer on the board whose history is known to differ from this rank's.
#[cold]
pub fn mismatch(board: &Board, peer: usize) -> Error {
    board.raise_alarm();
    differing_call_on(board, peer).unwrap_or_else(|| {
        let latest = |rank| {
            let journal = &board.seat(rank).journal;
            let number = journal.calls().saturating_sub(1);
            let call = journal.entry(number).map(|entry| entry.call.to_string()).unwrap_or_default();
            format!("rank {} is at call {number}, {call}", board.member(rank))
        };
        error!(InvalidUsage, "the ranks are out of step: {}, but {}; {REMEDY}", latest(board.rank), latest(peer))
    })
}

/// Compares this rank's calls with those of any peer, and returns the difference, if one can be found. `None` while
/// the peer's answer has yet to come.
#[cold]
pub fn compare(fabric: &Fabric, peer: usize) -> Option<Option<Error>> {
    Some(match fabric.route(peer) {
        Ok(seat) => differing_call_on(&fabric.board, seat),
        Err(network) => match network.inquire(peer)? {
            Ok(theirs) => differing_call([(fabric.rank, fabric.board.own_seat().journal.history()), (peer, theirs)]),
            // It may have seen the difference first.
            Err(departure) => Some(departure).filter(|it| it.kind() == ErrorKind::InvalidUsage),
        },
    })
}

fn differing_call_on(board: &Board, peer: usize) -> Option<Error> {
    let journals = [board.rank, peer].map(|rank| &board.seat(rank).journal);
    // A rank that sleeps does this again and again, so the usual answer takes no allocation.
    let latest = journals[0].calls().min(journals[1].calls()).checked_sub(1)?;
    (journals[0].entry(latest)?.history != journals[1].entry(latest)?.history).then_some(())?;
    differing_call([(board.member(board.rank), journals[0].history()), (board.member(peer), journals[1].history())])
}

/// The first difference among the calls that both ranks have made and still remember.
fn differing_call(mut ranks: [(usize, History); 2]) -> Option<Error> {
    ranks.sort_by_key(|rank| rank.0);
    let [(low, first), (high, second)] = ranks;
    let (one, other) = first.0.iter().find_map(|one| {
        Some((one, second.0.iter().find(|other| other.number == one.number && other.history != one.history)?))
    })?;
    let (number, one, other) = (one.number, one.call, other.call);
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
