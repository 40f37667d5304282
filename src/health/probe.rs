//! Heartbeats on demand: a rank that has stalled asks again and again how a peer is doing.

use crate::error::{Error, Subject, error};
use crate::transport::report::Report;
use crate::transport::{Answer, Fabric, Ticket};
use std::time::Duration;

/// A peer that has been silent for this long is probably not just busy.
pub const SUSPICIOUS: Duration = Duration::from_millis(250);

/// When to ask.
#[derive(Clone, Copy)]
pub struct Pace {
    pub now: Duration,
    /// From an answer to the next question.
    pub interval: Duration,
    pub liveness: Option<Duration>,
}

impl Pace {
    /// A wait is probed less often as it grows, but several times within the liveness limit.
    pub fn new(now: Duration, waited: Duration, liveness: Option<Duration>) -> Self {
        let interval = (waited / 8).min(liveness.unwrap_or(Duration::MAX) / 4);
        Self { now, interval: interval.clamp(Duration::from_millis(16), Duration::from_millis(80)), liveness }
    }
}

struct Question {
    ticket: Ticket,
    asked_at: Duration,
    repeated_at: Duration,
}

#[derive(Default)]
pub struct Probe {
    question: Option<Question>,
    next_at: Duration,
    silent_since: Option<Duration>,
    /// Why the latest question could not be put.
    failure: Option<Error>,
    /// The latest. Never [`Answer::Failed`].
    answer: Option<Answer>,
    /// The answer was made after this and before `heard_at`.
    pub asked_at: Duration,
    pub heard_at: Duration,
    /// Between its last two answers the peer has made progress, or polled for some.
    pub has_stirred: bool,
}

impl Probe {
    pub fn poll(&mut self, fabric: &Fabric, peer: usize, Pace { now, interval, liveness }: Pace) {
        match &mut self.question {
            None if now < self.next_at || matches!(self.answer, Some(Answer::Gone(_))) => {}
            None => {
                self.question = Some(Question { ticket: fabric.ask(peer), asked_at: now, repeated_at: now });
                self.silent_since.get_or_insert(now);
            }
            Some(question) => match fabric.answer(peer, question.ticket) {
                Some(answer) => {
                    let asked_at = question.asked_at;
                    (self.question, self.next_at) = (None, now + interval);
                    self.hear(answer, asked_at, now);
                }
                // A ring of a doorbell can be lost.
                None if liveness.is_some_and(|limit| now >= question.repeated_at + limit / 4) => {
                    question.repeated_at = now;
                    fabric.ask(peer);
                }
                None => {}
            },
        }
    }

    fn hear(&mut self, answer: Answer, asked_at: Duration, now: Duration) {
        if let Answer::Failed(failure) = answer {
            self.failure = Some(failure);
            return;
        }
        let signs = |probe: &Self| probe.report().map(|report| (report.epoch, report.stall.map(|stall| stall.looks)));
        let before = signs(self);
        (self.answer, self.failure, self.silent_since) = (Some(answer), None, None);
        (self.asked_at, self.heard_at, self.has_stirred) = (asked_at, now, signs(self) != before);
    }

    pub fn report(&self) -> Option<&Report> {
        if let Some(Answer::Report(report)) = &self.answer { Some(report) } else { None }
    }

    /// The error of a call that needs the peer, if that has let go of the communicator.
    pub fn gone(&self) -> Option<&Error> {
        if let Some(Answer::Gone(loss)) = &self.answer { Some(loss) } else { None }
    }

    pub fn silence(&self, now: Duration) -> Duration {
        self.silent_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// Data from the peer is as good as a heartbeat, which may be queued behind it.
    pub fn note_data(&mut self, now: Duration) {
        self.silent_since = self.silent_since.and(Some(now));
    }

    /// The timeout, once the liveness limit has passed without an answer.
    pub fn expiry(&self, fabric: &Fabric, peer: usize, pace: Pace) -> Option<Error> {
        let limit = pace.liveness.filter(|&limit| self.silence(pace.now) >= limit)?.as_millis();
        if let Some(failure) = &self.failure {
            return Some(failure.clone().within(format_args!("cannot ask whether rank {peer} is alive")));
        }
        let tried = fabric.route(peer).err().and_then(|network| network.with_news(peer, |news| news.tried.clone())?);
        let tried = tried.map_or(String::new(), |tried| format!(" ({tried}; check firewalls and GXCL_SOCKET_IFNAME)"));
        let remedy = "see its host, and shrink or abort this communicator, or raise GXCL_LIVENESS_MS";
        let silent =
            error!(Timeout, "rank {peer} has been silent for {limit} ms: it is stopped or cut off{tried}; {remedy}");
        Some(silent.about(Subject::Lost(peer)))
    }
}
