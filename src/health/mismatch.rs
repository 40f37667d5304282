//! Calls that differ among the ranks. All of it is safe from any thread.

use crate::error::{Error, Result, Subject, error};
use crate::transport::Fabric;
use crate::transport::report::Report;
use crate::transport::shm::{Board, Departure, Entry, Journal};
use crate::transport::tcp::News;
use std::time::Duration;

const REMEDY: &str = "every rank must make the same collective calls in the same order";

/// Looks, without waiting, for a call of this rank that a peer is known to have contradicted.
#[cold]
pub fn audit(fabric: &Fabric) -> Result<()> {
    let board = &*fabric.board;
    let concerns_us = |failure: &Error| match failure.subject() {
        Subject::Sender(sender) => sender == fabric.rank,
        Subject::Call(number) => number < board.own_seat().journal.calls(),
        _ => false,
    };
    let on_board = |peer| match board.seat(peer).fate.read() {
        Some(Departure::Failed(failure)) if concerns_us(&failure) => Some(failure),
        _ => differing_call_on(board, peer),
    };
    let on_network = |peer, news: &News| {
        let failure = news.gone.clone().or_else(|| news.departure(peer)).filter(concerns_us);
        failure.or_else(|| compare(fabric, peer, news.report.as_ref()?))
    };
    let found = board.peers().find_map(on_board).or_else(|| fabric.network.as_ref()?.find_news(on_network));
    found.inspect(|_| board.raise_alarm()).map_or(Ok(()), Err)
}

/// After a call that could end without hearing from everyone: returns the peers, among the next few, that are not known
/// to have made it, and asks those on the network. [`audit`] checks what they answer.
#[cold]
pub fn canvass(fabric: &Fabric) -> impl Iterator<Item = usize> {
    const PEERS: usize = 16;
    const PAUSE: Duration = Duration::from_millis(50);
    let latest = fabric.board.own_seat().journal.latest().filter(|entry| !entry.call.meets_everyone());
    let calls = latest.map_or(0, |entry| entry.number + 1);
    fabric.peers().take(if calls == 0 { 0 } else { PEERS }).filter(move |&peer| match fabric.route(peer) {
        Ok(seat) => fabric.board.seat(seat).journal.calls() < calls,
        Err(network) => {
            let is_known =
                |news: &News| news.gone.is_some() || news.report.as_ref().is_some_and(|it| it.calls() >= calls);
            network.with_news(peer, is_known) != Some(true) && (network.refresh(peer, PAUSE), true).1
        }
    })
}

/// The error for a peer on the board whose history is known to differ from this rank's.
#[cold]
pub fn mismatch(board: &Board, peer: usize) -> Error {
    board.raise_alarm();
    differing_call_on(board, peer).unwrap_or_else(|| {
        out_of_step([board.rank, peer].map(|seat| (board.member(seat), board.seat(seat).journal.latest())))
    })
}

/// For ranks that are too far apart for their journals to show where they began to differ.
pub(super) fn out_of_step(ranks: [(usize, Option<Entry>); 2]) -> Error {
    let [one, other] = ranks.map(|(rank, latest)| match latest {
        Some(Entry { number, call, .. }) => format!("rank {rank} is at call {number}, {call}"),
        None => format!("rank {rank} has made no call"),
    });
    let number = ranks.iter().map(|rank| rank.1.map_or(0, |entry| entry.number)).min().unwrap_or(0);
    error!(InvalidUsage, "the ranks are out of step: {one}, but {other}; {REMEDY}").about(Subject::Call(number))
}

/// The difference between this rank's calls and those of a peer's report, if there is one.
#[cold]
pub fn compare(fabric: &Fabric, peer: usize, report: &Report) -> Option<Error> {
    let ours = &fabric.board.own_seat().journal;
    let theirs = |number| report.entries.iter().rfind(|entry| entry.number == number).copied();
    differs(ours, report.calls(), theirs)?;
    differing_call([(fabric.rank, &ours.entries()), (peer, &report.entries)])
}

/// A rank that sleeps asks this again and again, so it takes no allocation.
fn differs(ours: &Journal, their_calls: u64, theirs: impl Fn(u64) -> Option<Entry>) -> Option<()> {
    let latest = ours.calls().min(their_calls).checked_sub(1)?;
    (ours.entry(latest)?.history != theirs(latest)?.history).then_some(())
}

fn differing_call_on(board: &Board, peer: usize) -> Option<Error> {
    let [ours, theirs] = [board.rank, peer].map(|rank| &board.seat(rank).journal);
    differs(ours, theirs.calls(), |number| theirs.entry(number))?;
    differing_call([(board.member(board.rank), &ours.entries()), (board.member(peer), &theirs.entries())])
}

/// The first difference among the calls that both ranks have made and still remember.
fn differing_call(mut ranks: [(usize, &Vec<Entry>); 2]) -> Option<Error> {
    ranks.sort_by_key(|rank| rank.0);
    let [(low, first), (high, second)] = ranks;
    let (one, other) = first.iter().find_map(|one| {
        Some((one, second.iter().find(|other| other.number == one.number && other.history != one.history)?))
    })?;
    let (number, one, other) = (one.number, one.call, other.call);
    let difference = if one.chain(0) == other.chain(0) {
        error!(InvalidUsage, "rank {low} and rank {high} disagree on a collective call before call {number}; {REMEDY}")
    } else {
        error!(
            InvalidUsage,
            "collective call {number} differs: rank {low} called {one}, but rank {high} called {other}; {REMEDY}"
        )
    };
    Some(difference.about(Subject::Call(number)))
}
