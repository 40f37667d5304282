//! Listening, and keeping callers at a distance until they have answered the challenge.

use super::Id;
use crate::bootstrap::channel::Channel;
use crate::bootstrap::status::Sign;
use crate::error::{Error, OrSystem, Result, error};
use crate::sys::socket::{Address, PollSet, Ready, Socket};
use crate::sys::{self, MemoryFile, clock};
use crate::wire::handshake::{self, Frame, Nonce};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// Connections that have yet to prove themselves. Beyond this many the oldest is dropped; a real rank dials again.
const MAX_STRANGERS: usize = 256;
const STRANGER_LIMIT: Duration = Duration::from_secs(10);

pub struct Stranger {
    pub channel: Channel,
    pub nonce: Nonce,
    since: Instant,
}

pub struct Door {
    pub sign: Sign,
    /// With the rank that each belongs to, if any.
    pub listeners: Vec<(Option<Id>, Socket)>,
    /// Carries the sign. It is also a descriptor to give up when none is left, so that a caller can be told so.
    spare: Option<MemoryFile>,
    strangers: VecDeque<Stranger>,
    /// The TCP listeners' ports, by address; `None` is all addresses.
    ports: Vec<(Option<IpAddr>, u16)>,
}

impl Door {
    pub fn open(sign: Sign) -> Result<Self> {
        let listener = Socket::listen(Address::Local(sign.token)).or_system("open a local socket")?;
        let (listeners, spare) = (vec![(None, listener)], Some(sign.post()?));
        Ok(Self { sign, listeners, spare, strangers: VecDeque::new(), ports: Vec::new() })
    }

    pub fn watch(&self, set: &mut PollSet) -> Option<Instant> {
        self.listeners.iter().for_each(|(_, listener)| set.add(listener, false));
        self.strangers.iter().for_each(|stranger| stranger.channel.watch(set));
        self.strangers.front().map(|stranger| stranger.since + STRANGER_LIMIT)
    }

    pub fn port_at(&mut self, ip: Option<IpAddr>, allowed: Option<RangeInclusive<u16>>) -> Result<u16> {
        let fits = |port: &u16| allowed.as_ref().is_none_or(|allowed| allowed.contains(port));
        if let Some(&(_, port)) = self.ports.iter().find(|(at, port)| (*at == ip || at.is_none()) && fits(port)) {
            return Ok(port);
        }
        let listen = |port| {
            ip.map_or_else(|| Socket::listen_anywhere(port), |ip| Socket::listen(Address::Tcp((ip, port).into())))
        };
        let is_taken =
            |it: &std::io::Result<_>| it.as_ref().is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse);
        let listener = allowed.unwrap_or(0..=0).map(listen).find(|it| !is_taken(it));
        let listener = listener
            .ok_or_else(|| error!(System, "every port is in use; widen GXCL_PORT_RANGE: a process needs one"))?;
        let listener = listener.or_system("listen on TCP")?;
        let port = listener.local_address().map_or(0, |address| address.port());
        self.listeners.push((None, listener));
        self.ports.push((ip, port));
        Ok(port)
    }

    /// Returns why a caller was turned away, if one was.
    pub fn accept(&mut self, ready: &Ready, now: Instant) -> Option<Error> {
        let mut failure = None;
        for (_, listener) in self.listeners.iter().filter(|(_, listener)| ready.contains(listener)) {
            // A few at a time, so that those already here get to answer before they are crowded out.
            for _ in 0..MAX_STRANGERS / 8 {
                match (listener.accept(), sys::random()) {
                    (Ok(Some(socket)), Ok(nonce)) => {
                        let mut channel = Channel::new(socket);
                        channel.send(handshake::challenge(nonce).encode());
                        self.strangers.push_back(Stranger { channel, nonce, since: now });
                    }
                    (Err(cause), _) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                        // Only once the strangers have had a moment to become members or leave.
                        match self.strangers.front() {
                            Some(oldest) if now > oldest.since + STRANGER_LIMIT / 10 => {
                                drop(self.strangers.pop_front())
                            }
                            Some(_) => clock::sleep(Duration::from_millis(1)),
                            None => failure = Self::turn_away(listener, self.sign, &mut self.spare, cause),
                        }
                        break;
                    }
                    (Err(_), _) => {
                        // The caller may still be in the queue, and this thread must not spin on it.
                        clock::sleep(Duration::from_millis(1));
                        break;
                    }
                    _ => break,
                }
            }
        }
        self.strangers.drain(..self.strangers.len().saturating_sub(MAX_STRANGERS));
        failure
    }

    /// Tells one caller that this process is out of descriptors.
    fn turn_away(
        listener: &Socket,
        sign: Sign,
        spare: &mut Option<MemoryFile>,
        cause: std::io::Error,
    ) -> Option<Error> {
        let failure = Err::<(), _>(cause).or_system("accept a rank's connection in a peer's process").err()?;
        *spare = None;
        let accepted = listener.accept();
        let turned_away =
            accepted.map(|socket| socket.map(|it| Channel::new(it).send(Frame::abort(&failure).encode())));
        *spare = sign.post().ok();
        // The kernel reports the shortage before it looks whether anyone is waiting.
        (!matches!(turned_away, Ok(None))).then_some(failure)
    }

    /// Returns those that have answered, with their answers.
    pub fn hear_strangers(&mut self, ready: &Ready, now: Instant) -> Vec<(Stranger, Frame)> {
        let mut answered = Vec::new();
        for mut stranger in std::mem::take(&mut self.strangers) {
            let heard = if ready.contains(&stranger.channel.socket) { stranger.channel.receive(64) } else { Ok(None) };
            match heard {
                Ok(Some(answer)) => answered.push((stranger, answer)),
                Ok(None) if now < stranger.since + STRANGER_LIMIT => self.strangers.push_back(stranger),
                _ => {}
            }
        }
        answered
    }
}
