//! A rank's calls on a session. A thread keeps up the heartbeats between calls.

use super::requests::{conclude, copy_of, request};
use super::session::{HEARTBEAT, Session};
use super::{MOST_RAILS, SessionId};
use crate::config::{Environment, Limits, Settings};
use crate::engine::{Collective, Transfer};
use crate::error::{Error, Result, error};
use crate::health::Stopwatch;
use crate::reduce::Folder;
use crate::sys::socket::PollSet;
use crate::sys::thread::{Attendant, Letterbox};
use crate::sys::{View, clock, lock};
use crate::types::Progress;
use crate::wire::{ANY_RANK, Header, Opcode};
use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub struct Relay {
    session: Arc<Mutex<Session>>,
    heart: Option<Attendant>,
    folder: Folder,
    init_timeout: Option<Duration>,
    /// The request that awaits its reply, and the count of those before it.
    asked: Option<Header>,
    collectives: u64,
    /// By line and whether it is a send: the count so far, and by number those that await their replies.
    numbers: BTreeMap<(usize, bool), u64>,
    transfers: BTreeMap<(usize, bool, u64), Transfer>,
    stopwatch: Stopwatch,
    /// As the session counts it, with the time of the last change.
    activity: [(u64, Duration); 2],
}

impl Relay {
    /// `on_end` hears of a session that ends between calls.
    pub fn new(
        address: &str,
        id: SessionId,
        place: [usize; 2],
        settings: &Settings,
        on_end: impl Fn(Error) + Send + 'static,
    ) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            error!(InvalidArgument, "{address:.200?} is no coordinator's host:port or [ipv6]:port: {cause}")
        };
        let addresses: Vec<_> = address.trim().to_socket_addrs().map_err(|cause| unusable(&cause))?.collect();
        addresses.first().filter(|first| first.port() != 0).ok_or_else(|| unusable(&"it has no port"))?;
        // ruCCL's variable, since all ranks of a session need the same.
        let rails = Environment::PROCESS.trimmed("GX1_P2P_RAILS").map_or(Ok(1), |variable| {
            let rails = variable.value.parse().ok().filter(|rails| (1..=MOST_RAILS).contains(rails));
            rails.ok_or_else(|| variable.invalid(format_args!("a number from 1 to {MOST_RAILS}")))
        })?;
        let session =
            Arc::new(Mutex::new(Session::new(addresses, id, place, rails as usize, settings.limits.liveness)));
        let theirs = session.clone();
        let beat = move |stop: &Letterbox<()>| {
            while stop.take(HEARTBEAT / 2).is_none() {
                let session = &mut *lock(&theirs);
                // A call whose reply came before the end must still get it.
                if session.is_joined()
                    && let Err(ending) = session.pump(clock::now())
                    && session.replies.is_empty()
                {
                    on_end(ending);
                }
            }
        };
        Ok(Self {
            session,
            heart: Some(Attendant::spawn(c"gxcl-relay", beat)?),
            folder: Folder::new(place[1]),
            init_timeout: settings.init_timeout,
            asked: None,
            collectives: 0,
            numbers: BTreeMap::new(),
            transfers: BTreeMap::new(),
            stopwatch: Stopwatch::default(),
            activity: Default::default(),
        })
    }

    pub fn start(&mut self, transfer: Transfer) -> Result<()> {
        let (session, message) = (&mut *lock(&self.session), transfer.message());
        let (opcode, element, payload) = match transfer {
            Transfer::Send { buffer, element, .. } => (Opcode::Send, element, copy_of(std::iter::once(buffer))?),
            Transfer::Receive(receive) => (Opcode::Receive, receive.element, Vec::new()),
        };
        let line = session.line_for(message.tag);
        let number = self.numbers.entry((line, message.is_send)).or_default();
        let (sequence, destination) =
            (std::mem::replace(number, *number + 1), message.peer.map_or(ANY_RANK, |it| it as u32));
        let (count, tag) = ((message.bytes / element.bytes()) as u64, message.tag);
        session.send(
            line,
            (Header { opcode, element: Some(element), destination, sequence, tag, count, ..session.blank }, payload),
        );
        self.transfers.insert((line, message.is_send, sequence), transfer);
        Ok(())
    }

    /// Returns the progress of all that has been started, and whether the call is complete.
    pub fn advance(&mut self, call: Option<&Collective>, limits: Limits) -> Result<(Progress, bool)> {
        let (session, mut is_complete) = (self.session.clone(), false);
        let session = &mut *lock(&session);
        if let (Some(call), None) = (call, self.asked) {
            let frame = request(call, Header { sequence: self.collectives, ..session.blank })?;
            self.asked = Some(frame.0);
            session.send(0, frame);
        }
        let (outcome, has_replies) = (session.pump(clock::now()), !session.replies.is_empty());
        for (line, reply) in session.replies.drain(..) {
            let Header { opcode, sequence, source, .. } = reply.header;
            let stray = || error!(Remote, "the coordinator sent {opcode:?} {sequence}, which answers no request");
            if line == 0 {
                let (call, asked) = call.zip(self.asked.take()).ok_or_else(stray)?;
                conclude(call, &asked, &reply, &mut self.folder)?;
                (self.collectives, is_complete) = (self.collectives + 1, true);
            } else if let Transfer::Receive(it) =
                self.transfers.remove(&(line, opcode == Opcode::Send, sequence)).ok_or_else(stray)?
            {
                it.take(source as usize, session.blank.source as usize, reply.payload.len())?
                    .copy_from(View::of(&reply.payload));
            }
        }
        if session.is_joined() && self.asked.is_none() && self.transfers.is_empty() {
            (self.stopwatch, self.activity) = Default::default();
            return Ok((Progress::Done, is_complete));
        }
        outcome?;
        let mut needed = self.asked.map(|_| 0).into_iter().chain(self.transfers.keys().map(|key| key.0));
        needed.try_for_each(|line| session.loss(line).map_or(Ok(()), Err))?;
        self.check_clocks(session, has_replies, call, limits).map(|moved| (Progress::moved_if(moved), is_complete))
    }

    /// Returns whether anything has moved.
    fn check_clocks(
        &mut self,
        session: &mut Session,
        has_replies: bool,
        call: Option<&Collective>,
        limits: Limits,
    ) -> Result<bool> {
        let (now, counts) = (self.stopwatch.read(clock::now()), session.activity());
        let [is_heard, moved] = [0, 1].map(|index| has_replies || self.activity[index].0 != counts[index]);
        self.activity = [(0, is_heard), (1, moved)]
            .map(|(index, is_new)| (counts[index], if is_new { now } else { self.activity[index].1 }));
        let expired =
            |limit: Option<Duration>, since| limit.filter(|&limit| now >= since + limit).map(|limit| limit.as_millis());
        let failure = if !session.is_joined() {
            let Some(millis) = expired(self.init_timeout, Duration::ZERO) else { return Ok(moved) };
            error!(
                Timeout,
                "after {millis} ms, {}; start what is missing, or raise GXCL_INIT_TIMEOUT_MS",
                session.hindrance()
            )
        } else if let Some(millis) = expired(limits.liveness.map(|it| it.max(4 * HEARTBEAT)), self.activity[0].1) {
            error!(
                Timeout,
                "the coordinator at {} has been silent for {millis} ms; see its host and the network",
                session.address()
            )
        } else if let Some(millis) = expired(limits.arrival, self.activity[1].1) {
            let transfer = || self.transfers.values().next().map(|it| it.message().to_string());
            let call = call
                .filter(|_| self.asked.is_some())
                .map(|it| it.descriptor.to_string())
                .or_else(transfer)
                .unwrap_or_default();
            error!(Timeout, "{call} has waited {millis} ms; check the peers' control flow, or raise GXCL_TIMEOUT_MS")
        } else {
            return Ok(moved);
        };
        // Only the coordinator knows who is missing.
        Err(session.part(Some(&failure)).filter(|account| account.kind() == failure.kind()).unwrap_or(failure))
    }

    pub fn watch(&self, set: &mut PollSet) {
        lock(&self.session).watch(set);
    }

    /// Leaves the session, or with a failure ends it for all ranks. It blocks for a moment at most.
    pub fn part(&mut self, failure: Option<&Error>) {
        self.heart = None;
        self.transfers.clear();
        let session = &mut *lock(&self.session);
        session.part(failure);
        session.close();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.part(None);
    }
}
