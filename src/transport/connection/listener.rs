//! Accepts connections and challenges them. Until a connection has answered, it gets only a bounded amount of time and
//! memory, so that an outsider cannot disturb a job.

use super::frame_socket::FrameSocket;
use crate::error::{Error, OrSystem, Result, error};
use crate::sys::socket::{Address, PollSet, Ready, Socket};
use crate::sys::{self, MemoryFile, clock};
use crate::wire::handshake::{self, Frame, Nonce};
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// Beyond this many unauthenticated connections, the oldest is dropped. A real rank dials again.
const MAX_UNAUTHENTICATED: usize = 256;
/// A socket accepts only this many connections in one pass, so that earlier ones can answer before they are dropped.
const ACCEPTS_PER_PASS: usize = MAX_UNAUTHENTICATED / 8;
/// A connection has this long to answer its challenge.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// It has only this long while the process is out of descriptors.
const ANSWER_TIMEOUT_IN_SHORTAGE: Duration = Duration::from_secs(1);
/// The longest payload that is read from an unauthenticated connection.
const ANSWER_LIMIT_BYTES: usize = 64;
/// After a failed accept the connection may still be queued, and the thread must not spin on it.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(1);

/// A connection that has been sent a challenge, and has yet to answer.
struct UnauthenticatedConnection {
    connection: FrameSocket,
    nonce: Nonce,
    accepted_at: Instant,
}

/// A connection that has answered its challenge. The answer has yet to be verified.
pub struct AnsweredChallenge {
    pub connection: FrameSocket,
    pub nonce: Nonce,
    pub answer: Frame,
}

struct ListeningSocket {
    socket: Socket,
    /// The id of the rank that has opened the socket for one rendezvous. Other sockets last as long as the process.
    owner: Option<[u8; 16]>,
}

/// A TCP port at which the process listens.
struct OpenPort {
    /// `None` stands for all addresses.
    ip: Option<IpAddr>,
    number: u16,
}

/// All the listening sockets of a process.
pub struct Listener {
    sockets: Vec<ListeningSocket>,
    open_ports: Vec<OpenPort>,
    /// The oldest comes first.
    unauthenticated: VecDeque<UnauthenticatedConnection>,
    /// A descriptor to close when none is left, so that a connection can be accepted and told of the shortage.
    spare_descriptor: Option<MemoryFile>,
    spare_name: String,
}

impl Listener {
    /// Listens at a local address. It also keeps an empty memory file called `spare_name` open, which `/proc` shows.
    pub fn open(address: Address, spare_name: String) -> Result<Self> {
        let socket = Socket::listen(address).or_system("open a local socket")?;
        Ok(Self {
            sockets: vec![ListeningSocket { socket, owner: None }],
            open_ports: Vec::new(),
            unauthenticated: VecDeque::new(),
            spare_descriptor: Some(MemoryFile::create(&spare_name)?),
            spare_name,
        })
    }

    /// Accepts on `socket` too, until [`Self::close_socket_of`] is called for the rank with the id `owner`.
    pub fn add_socket_of(&mut self, owner: [u8; 16], socket: Socket) {
        self.sockets.push(ListeningSocket { socket, owner: Some(owner) });
    }

    pub fn close_socket_of(&mut self, owner: [u8; 16]) {
        self.sockets.retain(|listening| listening.owner != Some(owner));
    }

    /// Returns an `allowed` port at which the process listens on `ip`, or on all addresses for `None`. It opens one if
    /// there is none yet.
    pub fn listen_on_tcp(&mut self, ip: Option<IpAddr>, allowed: Option<RangeInclusive<u16>>) -> Result<u16> {
        for port in &self.open_ports {
            let covers_ip = port.ip == ip || port.ip.is_none();
            let is_allowed = allowed.as_ref().is_none_or(|allowed| allowed.contains(&port.number));
            if covers_ip && is_allowed {
                return Ok(port.number);
            }
        }
        // Port 0 lets the kernel choose.
        let socket = listen_at_first_free_port(ip, allowed.unwrap_or(0..=0))?;
        let number = socket.local_address().map_or(0, |address| address.port());
        self.sockets.push(ListeningSocket { socket, owner: None });
        self.open_ports.push(OpenPort { ip, number });
        Ok(number)
    }

    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet) -> Option<Instant> {
        for listening in &self.sockets {
            set.add(&listening.socket, false);
        }
        for pending in &self.unauthenticated {
            pending.connection.add_to_poll_set(set);
        }
        self.unauthenticated.front().map(|oldest| oldest.accepted_at + ANSWER_TIMEOUT)
    }

    /// Accepts and challenges the connections that wait. If one was refused because the process is out of descriptors,
    /// it returns that error.
    pub fn accept(&mut self, ready: &Ready, now: Instant) -> Option<Error> {
        let mut shortage = None;
        for index in 0..self.sockets.len() {
            if !ready.contains(&self.sockets[index].socket) {
                continue;
            }
            match self.accept_some(index, now) {
                Ok(()) => {}
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    shortage = self.handle_descriptor_shortage(index, cause, now).or(shortage);
                }
                Err(_) => clock::sleep(PAUSE_AFTER_FAILED_ACCEPT),
            }
        }
        while self.unauthenticated.len() > MAX_UNAUTHENTICATED {
            self.unauthenticated.pop_front();
        }
        shortage
    }

    fn accept_some(&mut self, socket_index: usize, now: Instant) -> io::Result<()> {
        for _ in 0..ACCEPTS_PER_PASS {
            let Some(socket) = self.sockets[socket_index].socket.accept()? else { break };
            let Ok(nonce) = sys::random() else { break };
            let mut connection = FrameSocket::new(socket);
            connection.send(handshake::challenge(nonce).encode());
            self.unauthenticated.push_back(UnauthenticatedConnection { connection, nonce, accepted_at: now });
        }
        Ok(())
    }

    /// Takes a descriptor back from the oldest unauthenticated connection, once that has had a moment to answer. If
    /// there is no such connection, it refuses the one that waits, and returns the reason.
    fn handle_descriptor_shortage(&mut self, socket_index: usize, cause: io::Error, now: Instant) -> Option<Error> {
        let Some(oldest) = self.unauthenticated.front() else {
            return self.refuse_with_spare_descriptor(socket_index, cause);
        };
        if now > oldest.accepted_at + ANSWER_TIMEOUT_IN_SHORTAGE {
            self.unauthenticated.pop_front();
        } else {
            clock::sleep(PAUSE_AFTER_FAILED_ACCEPT);
        }
        None
    }

    fn refuse_with_spare_descriptor(&mut self, socket_index: usize, cause: io::Error) -> Option<Error> {
        let shortage = Err::<(), _>(cause).or_system("accept a rank's connection in a peer's process").err()?;
        self.spare_descriptor = None;
        let was_waiting = match self.sockets[socket_index].socket.accept() {
            Ok(Some(socket)) => {
                FrameSocket::new(socket).send(Frame::abort(&shortage).encode());
                true
            }
            // The kernel reports the shortage before it checks whether a connection is waiting.
            Ok(None) => false,
            Err(_) => true,
        };
        self.spare_descriptor = MemoryFile::create(&self.spare_name).ok();
        was_waiting.then_some(shortage)
    }

    /// Returns the connections that have answered their challenges, and drops those that have failed or timed out.
    pub fn take_answers(&mut self, ready: &Ready, now: Instant) -> Vec<AnsweredChallenge> {
        let mut answered = Vec::new();
        for mut pending in std::mem::take(&mut self.unauthenticated) {
            let is_ready = ready.contains(&pending.connection.socket);
            let received = if is_ready { pending.connection.receive(ANSWER_LIMIT_BYTES) } else { Ok(None) };
            match received {
                Ok(Some(answer)) => {
                    answered.push(AnsweredChallenge { connection: pending.connection, nonce: pending.nonce, answer });
                }
                Ok(None) if now < pending.accepted_at + ANSWER_TIMEOUT => self.unauthenticated.push_back(pending),
                Ok(None) | Err(_) => {}
            }
        }
        answered
    }
}

fn listen_at_first_free_port(ip: Option<IpAddr>, ports: RangeInclusive<u16>) -> Result<Socket> {
    for port in ports {
        let socket = match ip {
            Some(ip) => Socket::listen(Address::Tcp((ip, port).into())),
            None => Socket::listen_anywhere(port),
        };
        match socket {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
            other => return other.or_system("listen on TCP"),
        }
    }
    Err(error!(System, "every port is in use; widen GXCL_PORT_RANGE: a process needs one"))
}
