//! The dialing end of the handshake, for a listener with several addresses of which any may be wrong.
//!
//! A *round* makes one attempt at each address, in order. A slow attempt does not hold up the next, but only one at a
//! time answers its challenge, so the listener never admits a rank twice. When all attempts of a round have failed, the
//! dialer gives up, or pauses and starts another round, as its [`RetryPolicy`] says.

use super::frame_socket::FrameSocket;
use crate::error::{Error, OrSystem, Result, error};
use crate::sys;
use crate::sys::socket::{Address, PollSet, Socket};
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT, Transcript};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// Each attempt has this head start over the next.
const HEAD_START: Duration = Duration::from_millis(100);
/// An address that stays silent delays the next round by at most this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// A listener that closes during the TCP handshake can leave the dialer with a half-open connection and no error. Such an
/// attempt is given up after this long. The time doubles with each round, so that a slow network gets what it needs.
const FIRST_CHALLENGE_TIMEOUT: Duration = Duration::from_millis(100);
/// In a large job a listener may have a dial from every rank to answer first, and dialing again would add to those.
const CHALLENGE_TIME_PER_RANK: Duration = Duration::from_millis(10);
/// The pause between two rounds doubles from the first value to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a dialer does when all attempts of a round have failed. A connection that the listener has dropped is always
/// dialed again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RetryPolicy {
    /// It gives up, because the listener should be there already.
    GiveUp,
    /// It goes on, because the listener may have yet to start.
    UntilListening,
    /// It goes on until a host says that the listener is not there. Any other failure may be a network that is down for
    /// a while.
    UntilRefused,
}

enum AttemptState {
    Unstarted,
    AwaitingChallenge(FrameSocket),
    /// The challenge is answered as soon as no other attempt awaits its welcome.
    Challenged {
        connection: FrameSocket,
        challenge: Frame,
    },
    AwaitingWelcome {
        connection: FrameSocket,
        transcript: Transcript,
    },
    /// A listener has not accepted the id or the secret. It may belong to another job.
    Denied(Error),
    Failed(io::Error),
}

impl AttemptState {
    fn failed_handshake() -> Self {
        Self::Failed(io::Error::new(ErrorKind::InvalidData, "it failed the handshake"))
    }

    /// Returns the state after `frame`, if that is an abort. An abort other than a denial ends the whole dial.
    fn after_abort(frame: &Frame) -> Result<Option<Self>> {
        match frame.reason() {
            Some(reason) if frame.is_denial() => Ok(Some(Self::Denied(reason))),
            Some(reason) => Err(reason),
            None => Ok(None),
        }
    }
}

struct Attempt {
    address: Address,
    state: AttemptState,
}

impl Attempt {
    fn is_unstarted(&self) -> bool {
        matches!(self.state, AttemptState::Unstarted)
    }

    fn has_ended(&self) -> bool {
        matches!(self.state, AttemptState::Denied(_) | AttemptState::Failed(_))
    }

    /// Whether a host has said that the listener is not at this address.
    fn was_refused(&self) -> bool {
        match &self.state {
            AttemptState::Denied(_) => true,
            AttemptState::Failed(cause) => cause.kind() == ErrorKind::ConnectionRefused,
            _ => false,
        }
    }

    /// Starts to connect. It fails only if this process lacks the resources, which no other address would change.
    fn start(&mut self) -> Result<()> {
        self.state = match Socket::connect(self.address) {
            Ok(socket) => AttemptState::AwaitingChallenge(FrameSocket::new(socket)),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                return Err(cause).or_system("open a socket");
            }
            Err(cause) => AttemptState::Failed(cause),
        };
        Ok(())
    }

    fn take_state(&mut self) -> AttemptState {
        std::mem::replace(&mut self.state, AttemptState::Unstarted)
    }

    fn receive_challenge(&mut self) -> Result<()> {
        self.state = match self.take_state() {
            AttemptState::AwaitingChallenge(mut connection) => match connection.receive(PAYLOAD_LIMIT) {
                Ok(None) => AttemptState::AwaitingChallenge(connection),
                Ok(Some(frame)) => match AttemptState::after_abort(&frame)? {
                    Some(denied) => denied,
                    None => AttemptState::Challenged { connection, challenge: frame },
                },
                Err(cause) => AttemptState::Failed(cause),
            },
            other => other,
        };
        Ok(())
    }

    fn answer_challenge(&mut self, hello: Hello, secret: [u8; 16]) -> Result<()> {
        self.state = match self.take_state() {
            AttemptState::Challenged { mut connection, challenge } => {
                match Transcript::answer(&challenge, hello, secret, sys::random()?) {
                    Some((transcript, answer)) => {
                        connection.send(answer.encode());
                        AttemptState::AwaitingWelcome { connection, transcript }
                    }
                    None => AttemptState::failed_handshake(),
                }
            }
            other => other,
        };
        Ok(())
    }

    /// Returns the connection once the listener has proved the secret too.
    fn receive_welcome(&mut self) -> Result<Option<FrameSocket>> {
        self.state = match self.take_state() {
            AttemptState::AwaitingWelcome { mut connection, transcript } => match connection.receive(PAYLOAD_LIMIT) {
                Ok(None) => AttemptState::AwaitingWelcome { connection, transcript },
                Ok(Some(frame)) if transcript.is_welcome(&frame) => return Ok(Some(connection)),
                Ok(Some(frame)) => AttemptState::after_abort(&frame)?.unwrap_or_else(AttemptState::failed_handshake),
                Err(cause) => AttemptState::Failed(cause),
            },
            other => other,
        };
        Ok(None)
    }

    fn describe(&self) -> String {
        let address = self.address;
        match &self.state {
            AttemptState::Denied(_) => format!("{address} (another job or secret)"),
            AttemptState::Failed(cause) => format!("{address} ({cause})"),
            _ => format!("{address} (no answer)"),
        }
    }
}

pub struct Dialer {
    attempts: Vec<Attempt>,
    hello: Hello,
    secret: [u8; 16],
    retry_policy: RetryPolicy,
    /// When the next attempt may start. Once all have started, their timeouts count from this time.
    next_start: Option<Instant>,
    pause: Duration,
    challenge_timeout: Duration,
    /// What went wrong in the last complete round.
    last_round: Option<String>,
}

impl Dialer {
    /// Nothing is dialed until the first poll.
    pub fn new(addresses: &[Address], hello: Hello, secret: [u8; 16], retry_policy: RetryPolicy) -> Self {
        Self {
            attempts: addresses.iter().map(|&address| Attempt { address, state: AttemptState::Unstarted }).collect(),
            hello,
            secret,
            retry_policy,
            next_start: None,
            pause: FIRST_PAUSE,
            challenge_timeout: FIRST_CHALLENGE_TIMEOUT + CHALLENGE_TIME_PER_RANK * hello.ranks as u32,
            last_round: None,
        }
    }

    /// Returns the connection once both ends have proved the secret.
    pub fn poll(&mut self, now: Instant) -> Result<Option<FrameSocket>> {
        for index in 0..self.attempts.len() {
            if self.attempts[index].is_unstarted() {
                if !self.may_start(index, now) {
                    return Ok(None);
                }
                self.next_start = Some(now + HEAD_START);
                self.attempts[index].start()?;
            }
            if let Some(connection) = self.advance_handshake(index)? {
                return Ok(Some(connection));
            }
        }
        self.time_out_silent_attempts(now);
        if self.is_exhausted() {
            self.start_next_round(now)?;
        }
        Ok(None)
    }

    /// Whether every address has failed. If [`Self::poll`] has failed and this is false, the error is the listener's
    /// own answer, or a lack of resources in this process.
    pub fn is_exhausted(&self) -> bool {
        self.attempts.iter().all(Attempt::has_ended)
    }

    fn may_start(&self, index: usize, now: Instant) -> bool {
        let is_due = self.next_start.is_none_or(|due| now >= due);
        let have_earlier_failed = index > 0 && self.attempts[..index].iter().all(Attempt::has_ended);
        is_due || have_earlier_failed
    }

    fn advance_handshake(&mut self, index: usize) -> Result<Option<FrameSocket>> {
        let has_answered = |attempt: &Attempt| matches!(attempt.state, AttemptState::AwaitingWelcome { .. });
        let may_answer = !self.attempts.iter().any(has_answered);
        let attempt = &mut self.attempts[index];
        attempt.receive_challenge()?;
        if may_answer {
            attempt.answer_challenge(self.hello, self.secret)?;
        }
        attempt.receive_welcome()
    }

    fn time_out_silent_attempts(&mut self, now: Instant) {
        let Some(since) = self.next_start else { return };
        if self.is_worth_retrying() && now > since + SILENCE_LIMIT {
            self.fail_silent_attempts(|| ErrorKind::TimedOut.into());
        }
        if self.retry_policy == RetryPolicy::UntilRefused && now >= since + self.challenge_timeout {
            self.fail_silent_attempts(|| io::Error::new(ErrorKind::WouldBlock, "no answer"));
            if self.is_exhausted() {
                self.challenge_timeout *= 2;
            }
        }
    }

    fn fail_silent_attempts(&mut self, cause: impl Fn() -> io::Error) {
        for attempt in &mut self.attempts {
            if matches!(attempt.state, AttemptState::AwaitingChallenge(_)) {
                attempt.state = AttemptState::Failed(cause());
            }
        }
    }

    /// Whether some attempt has failed in a way that may be temporary.
    fn is_worth_retrying(&self) -> bool {
        let was_refused = self.attempts.iter().any(Attempt::was_refused);
        let may_be_temporary = |cause: &io::Error| match (cause.kind(), self.retry_policy) {
            // A listener drops a connection that is slow under load, or that has crossed with its own.
            (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::WouldBlock, _) => true,
            (_, RetryPolicy::GiveUp) => false,
            (kind, RetryPolicy::UntilListening) => kind != ErrorKind::InvalidData,
            (_, RetryPolicy::UntilRefused) => !was_refused,
        };
        self.attempts
            .iter()
            .any(|attempt| matches!(&attempt.state, AttemptState::Failed(cause) if may_be_temporary(cause)))
    }

    /// Schedules another round after a pause, or fails if that would be of no use.
    fn start_next_round(&mut self, now: Instant) -> Result<()> {
        self.last_round = None;
        if self.retry_policy == RetryPolicy::UntilListening {
            // The user has given this address, so a denial there means a wrong secret, and not a wrong address.
            for attempt in &self.attempts {
                if let AttemptState::Denied(reason) = &attempt.state {
                    return Err(reason.clone());
                }
            }
        }
        let outcomes = self.describe_this_round();
        if !self.is_worth_retrying() {
            return Err(error!(Remote, "{outcomes}"));
        }
        for attempt in &mut self.attempts {
            attempt.state = AttemptState::Unstarted;
        }
        self.last_round = Some(outcomes);
        self.next_start = Some(now + self.pause);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }

    /// Says what became of each address, for a message. It prefers the last complete round to one that is under way.
    pub fn describe_attempts(&self) -> String {
        self.last_round.clone().unwrap_or_else(|| self.describe_this_round())
    }

    fn describe_this_round(&self) -> String {
        if self.attempts.is_empty() {
            return "it has no address that leads off its host".to_owned();
        }
        let outcomes: Vec<_> = self.attempts.iter().map(Attempt::describe).collect();
        format!("tried {}", outcomes.join(", "))
    }

    /// Returns when to poll again, if no socket is ready before.
    pub fn next_poll_time(&self, now: Instant) -> Instant {
        let has_unstarted = self.attempts.iter().any(Attempt::is_unstarted);
        if has_unstarted { self.next_start.unwrap_or(now) } else { now + LONGEST_PAUSE }
    }

    /// Adds what to sleep on.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        for attempt in &self.attempts {
            if let AttemptState::AwaitingChallenge(connection) | AttemptState::AwaitingWelcome { connection, .. } =
                &attempt.state
            {
                connection.add_to_poll_set(set);
            }
        }
    }
}

#[test]
fn a_dial_that_gets_no_challenge_is_repeated_until_it_is_refused() {
    use crate::wire::handshake::Purpose;
    let address = Address::Local(1);
    let hello = Hello { id: [0; 16], purpose: Purpose::Heartbeats, rank: 0, ranks: 1, parent_rank: None };
    let listener = Socket::listen(address).unwrap();
    let mut dialer = Dialer::new(&[address], hello, [0; 16], RetryPolicy::UntilRefused);
    let start = Instant::now();
    assert!(dialer.poll(start).unwrap().is_none());

    let _silent = listener.accept().unwrap().unwrap();
    drop(listener);
    assert!((1..=5).any(|step| dialer.poll(start + step * FIRST_CHALLENGE_TIMEOUT).is_err()));
    assert!(dialer.is_exhausted());
}
