//! Who has departed, and telling the others of one's own departure.

use super::Stopwatch;
use crate::error::Error;
use crate::sys::lock;
use crate::transport::shm::Departure;
use crate::transport::tcp::News;
use crate::transport::{Fabric, Ticket};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Over links, the error of a peer that has departed without finishing this rank's latest collective call.
#[cold]
pub fn departure_before_call(fabric: &Fabric) -> Option<Error> {
    let (board, calls) = (&fabric.board, fabric.board.own_seat().journal.calls());
    let on_board = |peer| board.loss_of(peer).filter(|_| board.seat(peer).done.get() < calls);
    let on_network = |peer, news: &News| news.departure(peer).filter(|_| news.report.iter().any(|it| it.done < calls));
    board.peers().find_map(on_board).or_else(|| fabric.network.as_ref()?.find_news(on_network))
}

/// Asks the next few peers on the network whether they are still there.
pub fn call_roll(fabric: &Fabric) {
    const PEERS: usize = 64;
    const PAUSE: Duration = Duration::from_millis(100);
    for (peer, network) in fabric.peers().filter_map(|peer| Some((peer, fabric.route(peer).err()?))).take(PEERS) {
        network.refresh(peer, PAUSE);
    }
}

/// Calls `visit` with each peer that is known to have departed, the error of a call that needs it, and whether it has
/// let go of the communicator.
fn each_departure(fabric: &Fabric, mut visit: impl FnMut(usize, Error, bool)) {
    let board = &fabric.board;
    for seat in board.peers() {
        if let Some(departure) = board.departure_of(seat) {
            let (peer, is_gone) = (board.member(seat), departure.is_final() || board.is_gone(seat));
            visit(peer, departure.into_error(peer), is_gone);
        }
    }
    let on_network = |peer, news: &News| {
        let loss = news.gone.clone().or_else(|| news.departure(peer));
        loss.into_iter().for_each(|loss| visit(peer, loss, news.gone.is_some()));
        None::<()>
    };
    fabric.network.as_ref().and_then(|network| network.find_news(on_network));
}

/// The ranks that are known to be gone, or that some rank has found silent. This one may be among the latter.
pub fn lost_ranks(fabric: &Fabric) -> BTreeSet<usize> {
    let own = match fabric.board.own_seat().fate.read() {
        Some(Departure::Failed(failure)) => failure.lost_rank(),
        _ => None,
    };
    let mut lost = BTreeSet::from_iter(own.into_iter().chain(lock(&fabric.succession.lost).iter().copied()));
    each_departure(fabric, |peer, loss, is_gone| {
        lost.extend(loss.lost_rank().into_iter().chain(is_gone.then_some(peer)))
    });
    lost.retain(|&rank| rank < fabric.ranks());
    lost
}

/// The failure of a peer that has lost some rank, if one has told of it.
pub(super) fn earlier_loss(fabric: &Fabric) -> Option<Error> {
    let mut found = None;
    each_departure(fabric, |peer, loss, _| {
        if loss.lost_rank().is_some_and(|lost| lost != peer) {
            found.get_or_insert(loss);
        }
    });
    found
}

/// A rank that fails tells its peers on the network why, and waits a moment for them to hear it. Otherwise it might
/// exit first, and be blamed in place of the cause.
pub struct Farewell {
    unheard: Vec<(usize, Ticket)>,
    stopwatch: Stopwatch,
}

impl Farewell {
    const PATIENCE: Duration = Duration::from_millis(250);
    /// Among more ranks than this, one that merely passes a failure on tells only the peers that it has links to.
    pub const FEW: usize = 16;

    /// After the rank has departed.
    pub fn begin(fabric: &Fabric, departure: &Departure) -> Self {
        let (mut departed, mut is_first) = (BTreeSet::new(), matches!(departure, Departure::Failed(_)));
        each_departure(fabric, |peer, _, is_gone| {
            is_first &= is_gone;
            departed.insert(peer);
        });
        let tells_all = is_first || fabric.ranks() <= Self::FEW;
        let is_told = |&peer: &usize| {
            !departed.contains(&peer)
                && fabric.route(peer).is_err_and(|network| tells_all || network.is_linked_to(peer))
        };
        let mut unheard: Vec<_> = fabric.peers().filter(is_told).map(|peer| (peer, fabric.ask(peer))).collect();
        let lost = lost_ranks(fabric);
        unheard.retain(|(peer, _)| !lost.contains(peer));
        Self { unheard, stopwatch: Stopwatch::default() }
    }

    pub fn is_over(&mut self, fabric: &Fabric, now: Instant) -> bool {
        self.unheard.retain(|&(peer, ticket)| fabric.answer(peer, ticket).is_none());
        self.unheard.is_empty() || self.stopwatch.read(now) >= Self::PATIENCE
    }
}
