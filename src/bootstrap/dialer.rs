//! The dialing end of the handshake, for a listener with several addresses of which any may be wrong.
//!
//! Addresses are tried in order. A slow one does not hold up the next, but only one at a time is sent the hello, so
//! the listener never admits a rank twice.

use super::channel::Channel;
use crate::error::{Error, OrSystem, Result, error};
use crate::sys;
use crate::sys::socket::{Address, PollSet, Socket};
use crate::wire::handshake::{Frame, Hello, PAYLOAD_LIMIT, Transcript};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// The head start of each address over the next.
const STAGGER: Duration = Duration::from_millis(100);
/// How long a silent address may keep the others from being tried again.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// A listener that closes at the wrong moment leaves its caller connected to nothing, and never says so. Such a call is
/// made again after this long, and then ever more rarely, so that a slow network gets its time.
const FIRST_REDIAL: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

enum Attempt {
    Unstarted,
    Connecting(Channel),
    Challenged(Channel, Frame),
    Answered(Channel, Transcript),
    Refused(Error),
    Failed(io::Error),
}

impl Attempt {
    fn has_ended(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Failed(_))
    }
}

/// When to give up, once every address has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    /// At once: the listener should be there.
    Brief,
    /// Never: the listener may be yet to start.
    UntilListening,
    /// When a host says that the listener is not there. Anything else may be a network that is down for a while.
    UntilRefused,
}

pub struct Dialer {
    attempts: Vec<(Address, Attempt)>,
    hello: Hello,
    secret: [u8; 16],
    persistence: Persistence,
    next_start: Option<Instant>,
    pause: Duration,
    redial_after: Duration,
    /// What went wrong in the last full round of attempts.
    earlier: Option<String>,
}

impl Dialer {
    pub fn new(addresses: &[Address], hello: Hello, secret: [u8; 16], persistence: Persistence) -> Self {
        let attempts = addresses.iter().map(|&address| (address, Attempt::Unstarted)).collect();
        Self {
            attempts,
            hello,
            secret,
            persistence,
            next_start: None,
            pause: FIRST_PAUSE,
            redial_after: FIRST_REDIAL,
            earlier: None,
        }
    }

    /// The channel, once both ends have proved themselves.
    pub fn poll(&mut self, now: Instant) -> Result<Option<Channel>> {
        for index in 0..self.attempts.len() {
            let is_due = self.next_start.is_none_or(|due| now >= due)
                || (index > 0 && self.attempts[..index].iter().all(|it| it.1.has_ended()));
            if let (address, attempt @ Attempt::Unstarted) = &mut self.attempts[index] {
                if !is_due {
                    return Ok(None);
                }
                self.next_start = Some(now + STAGGER);
                *attempt = match Socket::connect(*address) {
                    Ok(socket) => Attempt::Connecting(Channel::new(socket)),
                    Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                        return Err(cause).or_system("open a socket");
                    }
                    Err(cause) => Attempt::Failed(cause),
                };
            }
            if let Some(channel) = self.converse(index)? {
                return Ok(Some(channel));
            }
        }
        if self.has_hope() && self.next_start.is_some_and(|last| now > last + SILENCE_LIMIT) {
            for (_, attempt) in self.attempts.iter_mut().filter(|it| matches!(it.1, Attempt::Connecting(_))) {
                *attempt = Attempt::Failed(ErrorKind::TimedOut.into());
            }
        }
        if self.persistence == Persistence::UntilRefused
            && self.next_start.is_some_and(|last| now >= last + self.redial_after)
        {
            for (_, attempt) in self.attempts.iter_mut().filter(|it| matches!(it.1, Attempt::Connecting(_))) {
                *attempt = Attempt::Failed(io::Error::new(ErrorKind::WouldBlock, "no answer"));
            }
            self.redial_after = if self.is_exhausted() { 2 * self.redial_after } else { self.redial_after };
        }
        if self.is_exhausted() {
            self.start_over(now)?;
        }
        Ok(None)
    }

    /// Whether every address has failed. After an error, false means that the listener itself gave it.
    pub fn is_exhausted(&self) -> bool {
        self.attempts.iter().all(|it| it.1.has_ended())
    }

    fn converse(&mut self, index: usize) -> Result<Option<Channel>> {
        let foreign = || Attempt::Failed(io::Error::new(ErrorKind::InvalidData, "it failed the handshake"));
        let may_speak = !self.attempts.iter().any(|it| matches!(it.1, Attempt::Answered(..)));
        let attempt = &mut self.attempts[index].1;
        loop {
            let heard = match attempt {
                Attempt::Connecting(channel) | Attempt::Answered(channel, _) => channel.receive(PAYLOAD_LIMIT),
                Attempt::Challenged(..) if may_speak => Ok(None),
                _ => return Ok(None),
            };
            *attempt = match (std::mem::replace(attempt, Attempt::Unstarted), heard) {
                (_, Err(cause)) => Attempt::Failed(cause),
                (Attempt::Challenged(mut channel, challenge), _) => {
                    match Transcript::answer(&challenge, self.hello, self.secret, sys::random()?) {
                        Some((transcript, answer)) => {
                            channel.send(answer.encode());
                            Attempt::Answered(channel, transcript)
                        }
                        None => foreign(),
                    }
                }
                (waiting, Ok(None)) => {
                    *attempt = waiting;
                    return Ok(None);
                }
                (before, Ok(Some(frame))) => match (frame.reason(), before) {
                    (Some(reason), _) if frame.is_denial() => Attempt::Refused(reason),
                    (Some(reason), _) => return Err(reason),
                    (None, Attempt::Connecting(channel)) => Attempt::Challenged(channel, frame),
                    (None, Attempt::Answered(channel, transcript)) if transcript.is_welcome(&frame) => {
                        return Ok(Some(channel));
                    }
                    (None, _) => foreign(),
                },
            };
        }
    }

    /// Whether an address has failed in a way that may pass.
    fn has_hope(&self) -> bool {
        let is_refusal = |attempt: &Attempt| match attempt {
            Attempt::Failed(cause) => cause.kind() == ErrorKind::ConnectionRefused,
            other => matches!(other, Attempt::Refused(_)),
        };
        let was_refused = self.attempts.iter().any(|it| is_refusal(&it.1));
        self.attempts.iter().any(|it| match &it.1 {
            // A listener drops a connection that is slow under load, or that has crossed with its own.
            Attempt::Failed(cause) => match (cause.kind(), self.persistence) {
                (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::WouldBlock, _) => true,
                (_, Persistence::Brief) => false,
                (kind, Persistence::UntilListening) => kind != ErrorKind::InvalidData,
                (_, Persistence::UntilRefused) => !was_refused,
            },
            _ => false,
        })
    }

    /// Every address has failed; pauses and tries again if there is hope.
    fn start_over(&mut self, now: Instant) -> Result<()> {
        self.earlier = None;
        let tried = self.tried();
        // At an agreed address, a refusal is not a wrong turn.
        let refusal =
            self.attempts.iter().find_map(|it| if let Attempt::Refused(why) = &it.1 { Some(why) } else { None });
        if let Some(refusal) = refusal.filter(|_| self.persistence == Persistence::UntilListening) {
            return Err(refusal.clone());
        } else if !self.has_hope() {
            return Err(error!(Remote, "{tried}"));
        }
        self.attempts.iter_mut().for_each(|it| it.1 = Attempt::Unstarted);
        (self.earlier, self.next_start) = (Some(tried), Some(now + self.pause));
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }

    /// What became of each address, for a message.
    pub fn tried(&self) -> String {
        let outcomes = self.attempts.iter().map(|(address, attempt)| match attempt {
            Attempt::Refused(_) => format!("{address} (another job or secret)"),
            Attempt::Failed(cause) => format!("{address} ({cause})"),
            _ => format!("{address} (no answer)"),
        });
        let outcomes = outcomes.collect::<Vec<_>>().join(", ");
        self.earlier.clone().unwrap_or_else(|| {
            if outcomes.is_empty() {
                "it has no address that leads off its host".to_owned()
            } else {
                format!("tried {outcomes}")
            }
        })
    }

    /// When to poll again, if no socket is ready before.
    pub fn due(&self, now: Instant) -> Instant {
        let has_more = self.attempts.iter().any(|it| matches!(it.1, Attempt::Unstarted));
        if has_more { self.next_start.unwrap_or(now) } else { now + LONGEST_PAUSE }
    }

    pub fn watch(&self, set: &mut PollSet) {
        for (_, attempt) in &self.attempts {
            if let Attempt::Connecting(channel) | Attempt::Answered(channel, _) = attempt {
                channel.watch(set);
            }
        }
    }
}

#[test]
fn a_call_that_gets_no_answer_is_made_again_until_it_is_refused() {
    let (address, start) = (Address::Local(1), Instant::now());
    let hello =
        Hello { id: [0; 16], purpose: crate::wire::handshake::Purpose::Inquiry, rank: 0, ranks: 1, alias: None };
    let listener = Socket::listen(address).unwrap();
    let mut dialer = Dialer::new(&[address], hello, [0; 16], Persistence::UntilRefused);
    assert!(dialer.poll(start).unwrap().is_none());
    let _silent = listener.accept().unwrap().unwrap();
    drop(listener);
    assert!((1..=5).any(|step| dialer.poll(start + step * FIRST_REDIAL).is_err()) && dialer.is_exhausted());
}
