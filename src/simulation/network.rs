//! Sockets as Linux has them, as far as gxcl depends on that: bounded buffers, delivery in arbitrary pieces, refusal,
//! and the reset that discards unsent data when a socket is closed with unread bytes.

use super::world::{Event, World};
use crate::sys::socket::Address;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

const RETRANSMIT: Duration = Duration::from_millis(40);

pub fn address_of(host: usize) -> IpAddr {
    Ipv4Addr::from_bits(10 << 24 | (host as u32 + 1)).into()
}

pub enum Transit {
    Connect(usize, SocketAddr),
    /// The next piece of a stream's outbox, or its end.
    Piece(usize),
    Reset(usize),
}

/// A stream's end, a listener or a doorbell.
#[derive(Default)]
pub struct Object {
    owner: usize,
    pub name: Option<Address>,
    pub remote: Option<SocketAddr>,
    peer: Option<usize>,
    is_closed: bool,
    pub callers: VecDeque<usize>,
    pub is_rung: bool,
    inbox: VecDeque<u8>,
    pub passed: Option<OwnedFd>,
    pub outbox: VecDeque<u8>,
    pub window: usize,
    is_sending: bool,
    at_end: bool,
    error: Option<ErrorKind>,
    /// It is a link, and not a connection between services.
    pub carries_data: bool,
}

#[derive(Default)]
pub struct Network {
    pub objects: Vec<Object>,
    /// By host. A TCP listener goes by its port alone.
    names: BTreeMap<(usize, Address), usize>,
    pub latency: Duration,
    /// The most that one piece holds, and that a socket takes before the peer's host has confirmed it.
    pub piece: usize,
    pub send_buffer: usize,
    pub writes_are_partial: bool,
    /// Nothing enters or leaves this host until then.
    pub cut: Option<(usize, Duration)>,
    /// The links from this process carry nothing, though heartbeats flow.
    pub stalled: Option<usize>,
    /// One bit is flipped, after so many more pieces on links.
    pub corruption: Option<usize>,
}

impl Object {
    pub fn is_readable(&self) -> bool {
        !self.inbox.is_empty() || !self.callers.is_empty() || self.is_rung || self.at_end || self.error.is_some()
    }
}

fn by_port(port: u16) -> Address {
    Address::Tcp((Ipv4Addr::UNSPECIFIED, port).into())
}

impl World {
    fn create(&mut self, owner: usize) -> usize {
        self.network.objects.push(Object { owner, window: 64 << 10, ..Object::default() });
        self.network.objects.len() - 1
    }

    fn stir(&mut self, id: usize) {
        self.wake(self.network.objects[id].owner, Duration::ZERO);
    }

    fn send_off(&mut self, transit: Transit) {
        let delay = self.network.latency / 2 + self.chance.up_to(self.network.latency);
        self.schedule(delay, Event::Network(transit));
    }

    fn is_cut(&self, hosts: [usize; 2]) -> bool {
        hosts[0] != hosts[1] && self.network.cut.is_some_and(|(host, until)| self.now < until && hosts.contains(&host))
    }

    pub fn bind(&mut self, address: Address) -> io::Result<usize> {
        let (id, host) = (self.create(self.current), self.host_of(self.current));
        let name = match address {
            Address::Tcp(tcp) => by_port(if tcp.port() == 0 { 20_000 + (id % 40_000) as u16 } else { tcp.port() }),
            local => local,
        };
        if self.network.names.contains_key(&(host, name)) {
            return Err(ErrorKind::AddrInUse.into());
        }
        self.network.names.insert((host, name), id);
        self.network.objects[id].name = Some(name);
        Ok(id)
    }

    pub fn ring(&mut self, token: u64) {
        if let Some(&id) = self.network.names.get(&(self.host_of(self.current), Address::Local(token))) {
            self.network.objects[id].is_rung = true;
            self.stir(id);
        }
    }

    pub fn connect(&mut self, address: Address) -> io::Result<usize> {
        let id = self.create(self.current);
        match address {
            Address::Tcp(tcp) => self.send_off(Transit::Connect(id, tcp)),
            local => self.join(id, self.host_of(self.current), local).ok_or(ErrorKind::ConnectionRefused).map(drop)?,
        }
        Ok(id)
    }

    fn join(&mut self, id: usize, host: usize, name: Address) -> Option<usize> {
        let listener = *self.network.names.get(&(host, name))?;
        let (far, objects) = (self.create(self.network.objects[listener].owner), &mut self.network.objects);
        (objects[id].peer, objects[far].peer) = (Some(far), Some(id));
        objects[listener].callers.push_back(far);
        self.stir(listener);
        Some(far)
    }

    pub fn room(&self, id: usize) -> usize {
        let object = &self.network.objects[id];
        if object.remote.is_some() { self.network.send_buffer.saturating_sub(object.outbox.len()) } else { usize::MAX }
    }

    pub fn write(&mut self, id: usize, bytes: &[u8], fd: Option<OwnedFd>) -> io::Result<Option<usize>> {
        let (len, object) = (bytes.len().min(self.room(id)), &mut self.network.objects[id]);
        let (Some(peer), None, false) = (object.peer, object.error, object.is_closed) else {
            return Err(ErrorKind::BrokenPipe.into());
        };
        if object.remote.is_some() {
            object.outbox.extend(&bytes[..len]);
            self.keep_sending(id);
        } else {
            let far = &mut self.network.objects[peer];
            far.inbox.extend(bytes);
            far.passed = fd.or(far.passed.take());
            self.stir(peer);
        }
        Ok((len > 0).then_some(len))
    }

    pub fn read(&mut self, id: usize, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let object = &mut self.network.objects[id];
        if object.inbox.is_empty() {
            return object
                .error
                .map_or(Ok((object.at_end || object.is_closed).then(Vec::new)), |kind| Err(kind.into()));
        }
        let bytes = take(&mut object.inbox, limit);
        object.peer.into_iter().for_each(|peer| self.keep_sending(peer));
        Ok(Some(bytes))
    }

    fn keep_sending(&mut self, id: usize) {
        let object = &mut self.network.objects[id];
        let has_more = !object.outbox.is_empty() || object.is_closed;
        if has_more && object.remote.is_some() && !std::mem::replace(&mut object.is_sending, true) {
            self.send_off(Transit::Piece(id));
        }
    }

    pub fn close(&mut self, id: usize) {
        let (host, object) = (self.host_of(self.network.objects[id].owner), &mut self.network.objects[id]);
        if std::mem::replace(&mut object.is_closed, true) {
            return;
        }
        object.name.and_then(|name| self.network.names.remove(&(host, name)));
        let (callers, has_unread) =
            (std::mem::take(&mut object.callers), !std::mem::take(&mut object.inbox).is_empty());
        object.passed = None;
        match (object.peer, object.remote) {
            (Some(peer), None) => {
                self.network.objects[peer].at_end = true;
                self.stir(peer);
            }
            (Some(peer), _) if has_unread => {
                (object.outbox, object.is_sending) = (VecDeque::new(), true);
                self.send_off(Transit::Reset(peer));
            }
            _ => self.keep_sending(id),
        }
        callers.into_iter().for_each(|caller| self.close(caller));
    }

    /// As if a process that is about to be killed had not got to some of its latest writes.
    pub fn cut_short(&mut self, process: usize) {
        for object in self.network.objects.iter_mut().filter(|object| object.owner == process) {
            object.outbox.truncate(if self.chance.one_in(2) { 0 } else { usize::MAX });
        }
    }

    pub fn kill(&mut self, process: usize) {
        self.processes[process].is_dead = true;
        let owned = |&id: &usize| self.network.objects[id].owner == process;
        (0..self.network.objects.len()).filter(owned).collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    pub fn carry(&mut self, transit: Transit) {
        let (Transit::Connect(id, _) | Transit::Piece(id) | Transit::Reset(id)) = transit;
        let (object, own) = (&self.network.objects[id], self.host_of(self.network.objects[id].owner));
        let other = match transit {
            Transit::Connect(_, SocketAddr::V4(to)) if !to.ip().is_loopback() => {
                (to.ip().to_bits() & 0xffff) as usize - 1
            }
            _ => object.peer.map_or(own, |peer| self.host_of(self.network.objects[peer].owner)),
        };
        let is_stalled = object.carries_data && self.network.stalled == Some(object.owner);
        match transit {
            _ if self.is_cut([own, other]) || is_stalled => self.schedule(RETRANSMIT, Event::Network(transit)),
            Transit::Connect(..) if object.is_closed => {}
            Transit::Connect(_, to) => match self.join(id, other, by_port(to.port())) {
                Some(far) => {
                    let from = if to.ip().is_loopback() { to.ip() } else { address_of(own) };
                    (self.network.objects[id].remote, self.network.objects[far].remote) =
                        (Some(to), Some((from, 1).into()));
                }
                None => self.fail(id, ErrorKind::ConnectionRefused),
            },
            Transit::Piece(_) => self.carry_piece(id),
            Transit::Reset(_) => self.fail(id, ErrorKind::ConnectionReset),
        }
    }

    fn fail(&mut self, id: usize, kind: ErrorKind) {
        let object = &mut self.network.objects[id];
        (object.error, object.outbox, object.is_sending) = (Some(kind), VecDeque::new(), true);
        self.stir(id);
    }

    fn carry_piece(&mut self, id: usize) {
        let Some(peer) = self.network.objects[id].peer.filter(|_| self.network.objects[id].error.is_none()) else {
            return;
        };
        let limit =
            if self.chance.one_in(4) { self.chance.within(1..self.network.piece + 1) } else { self.network.piece };
        let [near, far] = self.network.objects.get_disjoint_mut([id, peer]).unwrap();
        if near.outbox.is_empty() {
            (far.at_end, near.is_sending) = (far.at_end || near.is_closed, near.is_closed);
            return self.stir(peer);
        } else if far.is_closed {
            return self.send_off(Transit::Reset(id));
        }
        let mut piece = take(&mut near.outbox, limit.min(far.window.saturating_sub(far.inbox.len())));
        near.is_sending = false;
        if piece.is_empty() {
            return;
        } else if near.carries_data
            && let Some(pieces) = self.network.corruption
        {
            self.network.corruption = pieces.checked_sub(1);
            if pieces == 0 {
                // Often near the start, where a header is likely.
                let span = self.chance.pick(&[80, usize::MAX]).min(piece.len());
                piece[self.chance.within(0..span)] ^= 1 << self.chance.within(0..8);
            }
        }
        far.inbox.extend(&piece);
        self.stir(peer);
        self.stir(id);
        self.keep_sending(id);
    }
}

fn take(queue: &mut VecDeque<u8>, limit: usize) -> Vec<u8> {
    let mut bytes = vec![0; limit.min(queue.len())];
    io::Read::read_exact(queue, &mut bytes).unwrap();
    bytes
}
