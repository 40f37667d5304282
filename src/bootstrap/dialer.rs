//! The dialing end of the handshake.

use super::channel::Channel;
use super::handshake::{Hello, PAYLOAD_LIMIT, Transcript};
use crate::error::{Error, OrSystem, Result, error};
use crate::sys;
use crate::sys::socket::{Address, PollSet, Socket};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Dialer {
    pub address: Address,
    /// Why the last attempt failed.
    pub trouble: Option<io::Error>,
    hello: Hello,
    secret: [u8; 16],
    /// Whether to keep trying while nothing listens.
    patient: bool,
    attempt: Option<(Channel, Option<Transcript>)>,
    next_attempt: Option<Instant>,
    pause: Duration,
}

impl Dialer {
    pub fn new(address: Address, hello: Hello, secret: [u8; 16], patient: bool) -> Self {
        Self { address, trouble: None, hello, secret, patient, attempt: None, next_attempt: None, pause: FIRST_PAUSE }
    }

    /// The channel, once both ends have proved themselves.
    pub fn poll(&mut self, now: Instant, patience: u32) -> Result<Option<Channel>> {
        if self.attempt.is_none() && self.next_attempt.is_some_and(|due| now < due) {
            return Ok(None);
        }
        self.hello.patience = patience;
        let cause = match self.converse() {
            Ok(outcome) => return outcome,
            Err(cause) => cause,
        };
        let address = self.address;
        match cause.kind() {
            ErrorKind::InvalidData => {
                return Err(error!(
                    Remote,
                    "something other than gxcl listens at {address} ({cause}); choose another port"
                ));
            }
            // A listener under load drops connections that are slow to answer.
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::WouldBlock => {}
            _ if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                return Err(cause).or_system("open a socket");
            }
            _ if self.patient => {}
            _ => return Err(error!(Remote, "nothing answers at {address} ({cause})")),
        }
        (self.attempt, self.trouble, self.next_attempt) = (None, Some(cause), Some(now + self.pause));
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(None)
    }

    /// The outer error is the connection's, and may pass; the inner one is the listener's answer.
    fn converse(&mut self) -> io::Result<Result<Option<Channel>, Error>> {
        let unexpected = || io::Error::new(ErrorKind::InvalidData, "it failed the handshake");
        let (channel, transcript) = match &mut self.attempt {
            Some(attempt) => attempt,
            none => none.insert((Channel::new(Socket::connect(self.address)?), None)),
        };
        while let Some(frame) = channel.receive(PAYLOAD_LIMIT)? {
            if let Some(refusal) = frame.reason() {
                return Ok(Err(refusal));
            }
            match transcript {
                Some(transcript) if transcript.is_welcome(&frame) => return Ok(Ok(self.attempt.take().map(|it| it.0))),
                Some(_) => return Err(unexpected()),
                None => {
                    let nonce = sys::random().map_err(io::Error::other)?;
                    let (made, answer) =
                        Transcript::answer(&frame, self.hello, self.secret, nonce).ok_or_else(unexpected)?;
                    channel.send(answer.encode());
                    *transcript = Some(made);
                }
            }
        }
        Ok(Ok(None))
    }

    pub fn watch(&self, set: &mut PollSet) {
        if let Some((channel, _)) = &self.attempt {
            channel.watch(set);
        }
    }
}
