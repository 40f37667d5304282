//! What a rank has asked its peers on the network, and what it has heard from them.

use super::Switchboard;
use crate::error::{Error, Subject};
use crate::sys::{clock, lock};
use crate::transport::report::Report;
use crate::transport::shm::Departure;
use crate::transport::{Answer, Ticket};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Of one peer.
#[derive(Default)]
pub struct News {
    pub report: Option<Arc<Report>>,
    /// The error of a call that needs the peer, once that has let go of the communicator.
    pub gone: Option<Error>,
    /// What became of the peer's addresses, while none answers.
    pub tried: Option<String>,
    asked: Ticket,
    asked_at: Option<Instant>,
    answered: Ticket,
    /// Why the last question could not be put.
    failure: Option<Error>,
}

impl News {
    /// The error of a call that needs the peer, if that has said that it takes no further part.
    pub fn departure(&self, peer: usize) -> Option<Error> {
        Some(self.report.as_ref()?.departure.clone()?.into_error(peer))
    }
}

/// The rank's side.
impl Switchboard {
    pub fn ask(&self, peer: usize) -> Ticket {
        let state = &mut *lock(&self.state);
        let news = state.news.entry(peer).or_default();
        (news.asked, news.asked_at) = (Ticket(news.asked.0 + 1), Some(clock::now()));
        if news.gone.is_none() {
            state.questions.insert(peer, news.asked);
            (self.wake_service)();
        }
        news.asked
    }

    /// Asks, unless an answer is still to come or the last question is younger than `pause`.
    pub fn refresh(&self, peer: usize, pause: Duration) {
        let is_early =
            |news: &News| news.answered < news.asked || news.asked_at.is_some_and(|at| clock::now() < at + pause);
        if self.with_news(peer, is_early) != Some(true) {
            self.ask(peer);
        }
    }

    /// The doorbell rings when it has come.
    pub fn answer(&self, peer: usize, ticket: Ticket) -> Option<Answer> {
        self.with_news(peer, |news| match (&news.gone, &news.failure) {
            (Some(gone), _) => Some(Answer::Gone(gone.clone())),
            _ if news.answered < ticket => None,
            (_, Some(failure)) => Some(Answer::Failed(failure.clone())),
            _ => news.report.clone().map(Answer::Report),
        })?
    }

    pub fn with_news<T>(&self, peer: usize, read: impl FnOnce(&News) -> T) -> Option<T> {
        lock(&self.state).news.get(&peer).map(read)
    }

    /// Goes through the peers that anything has been heard of. `find` must not use the switchboard.
    pub fn find_news<T>(&self, mut find: impl FnMut(usize, &News) -> Option<T>) -> Option<T> {
        lock(&self.state).news.iter().find_map(|(&peer, news)| find(peer, news))
    }
}

/// The service thread's side.
impl Switchboard {
    /// For each peer, the latest of the questions since the last call.
    pub fn take_questions(&self) -> impl Iterator<Item = (usize, Ticket)> + use<> {
        std::mem::take(&mut lock(&self.state).questions).into_iter()
    }

    pub fn report_for(&self, peer: usize) -> Report {
        Report::read(self.board.own_seat(), |epoch| self.flows_to(peer, epoch))
    }

    pub fn note_tried(&self, peer: usize, tried: Option<String>) {
        lock(&self.state).news.entry(peer).or_default().tried = tried;
    }

    /// With the default ticket, for what a peer tells unasked.
    pub fn hear(&self, peer: usize, ticket: Ticket, answer: Answer) {
        let mut state = lock(&self.state);
        let news = state.news.entry(peer).or_default();
        (news.answered, news.failure) = (news.answered.max(ticket), None);
        let departure = news.departure(peer);
        match answer {
            // What a peer tells and what it answers take different connections, so either may be the older.
            Answer::Report(report)
                if departure.is_some() && (report.departure.is_none() || ticket == Ticket::default()) => {}
            Answer::Report(report) => {
                if let Some(Departure::Failed(failure)) = &report.departure
                    && matches!(failure.subject(), Subject::Sender(_) | Subject::Call(_))
                {
                    self.board.raise_alarm();
                }
                news.report = Some(report);
            }
            Answer::Gone(loss) => _ = news.gone.get_or_insert(departure.unwrap_or(loss)),
            Answer::Failed(failure) => news.failure = Some(failure),
        }
        drop(state);
        self.board.ring(self.board.rank);
    }
}
