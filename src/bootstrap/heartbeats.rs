//! Questions and answers between the service threads of two ranks. They have connections of their own, so that they
//! never wait behind data, and are never left unread on a link that is closed.
//!
//! A question is empty, or holds the asker's report if that has departed. The answer is the peer's report.

use super::channel::Channel;
use super::dialer::Dialer;
use super::roster::{Roster, has_ended};
use crate::error::{ErrorKind, Result};
use crate::sys::socket::{PollSet, Ready};
use crate::transport::report::Report;
use crate::transport::tcp::Switchboard;
use crate::transport::{Answer, Ticket};
use crate::wire::Opcode;
use crate::wire::handshake::{Frame, Purpose};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A connection that has carried no question for this long is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(2);
/// To tell thousands of ranks takes no more descriptors than this, and one for each that is slow to answer.
const AT_ONCE: usize = 48;
const SLOW: Duration = Duration::from_millis(100);

enum Connection {
    Queued,
    Dialing(Dialer),
    /// With the question that is on its way.
    Open(Channel, Option<Ticket>),
}

struct Line {
    connection: Connection,
    /// The latest question, until it is answered.
    wanted: Option<Ticket>,
    /// When the dial began, or the last answer came.
    since: Instant,
}

#[derive(Default)]
pub struct Heartbeats {
    lines: BTreeMap<usize, Line>,
    askers: BTreeMap<usize, Channel>,
}

fn heartbeat(report: Option<Report>) -> Arc<[u8]> {
    Frame::from_service(Opcode::Heartbeat, report.map(|report| report.encode()).unwrap_or_default()).encode()
}

impl Heartbeats {
    pub fn watch(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        self.askers.values().for_each(|channel| channel.watch(set));
        let due = |line: &Line| match &line.connection {
            Connection::Queued => Some(now + SLOW / 10),
            Connection::Dialing(dialer) => (dialer.watch(set), Some(dialer.due(now))).1,
            Connection::Open(channel, _) => {
                (channel.watch(set), line.wanted.is_none().then(|| line.since + IDLE_LIMIT)).1
            }
        };
        self.lines.values().filter_map(due).min()
    }

    pub fn admit(&mut self, peer: usize, channel: Channel) {
        self.askers.insert(peer, channel);
    }

    pub fn answer(&mut self, ours: &Switchboard, ready: &Ready) {
        self.askers.retain(|&peer, channel| {
            match ready.contains(&channel.socket).then(|| channel.receive(Report::LIMIT)) {
                Some(Err(_)) => return false,
                Some(Ok(Some(question))) => {
                    if let Some(theirs) = Report::decode(&question.payload) {
                        ours.hear(peer, Ticket::default(), Answer::Report(Arc::new(theirs)));
                    }
                    channel.send(heartbeat(Some(ours.report_for(peer))));
                }
                _ => {}
            }
            true
        });
    }

    pub fn ask(&mut self, ours: &Switchboard, roster: &Roster, ready: &Ready, now: Instant) {
        for (peer, ticket) in ours.take_questions() {
            let queued = Line { connection: Connection::Queued, wanted: None, since: now };
            self.lines.entry(peer).or_insert(queued).wanted = Some(ticket);
        }
        let is_new = |line: &&Line| !matches!(line.connection, Connection::Queued) && now < line.since + SLOW;
        let mut room =
            AT_ONCE.saturating_sub(self.lines.values().filter(is_new).filter(|it| it.wanted.is_some()).count());
        let idle_limit = if self.lines.len() > AT_ONCE { Duration::ZERO } else { IDLE_LIMIT };
        self.lines.retain(|&peer, line| {
            if matches!(line.connection, Connection::Queued) && room > 0 {
                let dialer = roster.dialer(ours, peer, Purpose::Inquiry);
                (line.connection, line.since, room) = (Connection::Dialing(dialer), now, room - 1);
            }
            match line.poll(ours, peer, ready, now) {
                Ok(()) => {
                    line.wanted.is_some()
                        || (matches!(line.connection, Connection::Open(..)) && now < line.since + idle_limit)
                }
                Err(failure) => {
                    let answer = if failure.kind() == ErrorKind::System { Answer::Failed } else { Answer::Gone };
                    ours.hear(peer, line.wanted.unwrap_or_default(), answer(failure));
                    false
                }
            }
        });
    }
}

impl Line {
    fn poll(&mut self, ours: &Switchboard, peer: usize, ready: &Ready, now: Instant) -> Result<()> {
        if let Connection::Dialing(dialer) = &mut self.connection {
            let dialed = dialer
                .poll(now)
                .map_err(|it| if dialer.is_exhausted() { has_ended(ours, peer, dialer) } else { it })?;
            ours.note_tried(peer, dialed.is_none().then(|| dialer.tried()));
            let Some(channel) = dialed else { return Ok(()) };
            self.connection = Connection::Open(channel, None);
        }
        let Connection::Open(channel, asked) = &mut self.connection else { return Ok(()) };
        if ready.contains(&channel.socket) {
            match channel
                .receive(Report::LIMIT)
                .map(|it| it.map(|frame| (Report::decode(&frame.payload), asked.take())))
            {
                Ok(None) => {}
                Ok(Some((Some(report), Some(ticket)))) => {
                    ours.hear(peer, ticket, Answer::Report(Arc::new(report)));
                    (self.wanted, self.since) = (self.wanted.filter(|&wanted| wanted > ticket), now);
                }
                // The next dial finds out why.
                _ => {
                    self.connection = Connection::Queued;
                    (ours.wake_service)();
                    return Ok(());
                }
            }
        }
        if asked.is_none() && self.wanted.is_some() {
            *asked = self.wanted;
            channel.send(heartbeat(Some(ours.report_for(peer)).filter(|own| own.departure.is_some())));
        }
        Ok(())
    }
}
