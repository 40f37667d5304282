//! Takes the place of `sys::socket` in the library's own tests.

pub use super::address::Address;
use super::{View, ViewMut};
use crate::simulation::world::with;
use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

#[derive(Debug)]
pub struct Socket(usize);

impl Drop for Socket {
    fn drop(&mut self) {
        with(|world| world.close(self.0));
    }
}

impl AsRef<Socket> for Socket {
    fn as_ref(&self) -> &Socket {
        self
    }
}

impl Socket {
    pub fn listen(address: Address) -> io::Result<Self> {
        with(|world| world.bind(address)).map(Self)
    }

    pub fn listen_anywhere(port: u16) -> io::Result<Self> {
        Self::listen(Address::Tcp((Ipv4Addr::UNSPECIFIED, port).into()))
    }

    pub fn connect(address: Address) -> io::Result<Self> {
        with(|world| world.connect(address)).map(Self)
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        Ok(with(|world| world.network.objects[self.0].callers.pop_front()).map(Self))
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        if let Address::Tcp(address) = with(|world| world.network.objects[self.0].name)? { Some(address) } else { None }
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        with(|world| world.network.objects[self.0].remote)
    }

    pub fn peer_is_own_user(&self) -> bool {
        self.peer_address().is_none()
    }

    pub fn keep_alive(&self) {}

    pub fn make_room_for(&self, bytes: i32) {
        with(|world| world.network.objects[self.0].window = bytes as usize);
    }

    pub fn is_readable(&self) -> bool {
        with(|world| world.network.objects[self.0].is_readable())
    }

    pub fn unacknowledged(&self) -> usize {
        with(|world| world.network.objects[self.0].outbox.len())
    }

    pub fn write(&self, [head, tail]: [View; 2]) -> io::Result<Option<usize>> {
        with(|world| {
            world.network.objects[self.0].carries_data = true;
            let whole = (head.len() + tail.len()).min(world.room(self.0));
            let is_partial = world.network.writes_are_partial && whole > 1 && world.chance.one_in(3);
            let mut bytes = vec![0; if is_partial { world.chance.within(1..whole) } else { whole }];
            let (front, back) =
                (ViewMut::of(&mut bytes).clip(0, head.len()).len(), bytes.len().saturating_sub(head.len()));
            ViewMut::of(&mut bytes[..front]).copy_from(head.clip(0, front));
            ViewMut::of(&mut bytes[front..]).copy_from(tail.clip(0, back));
            world.write(self.0, &bytes, None)
        })
    }

    pub fn read(&self, target: ViewMut) -> io::Result<Option<usize>> {
        let bytes = with(|world| world.read(self.0, target.len()))?;
        Ok(bytes.inspect(|bytes| target.slice(0, bytes.len()).copy_from(View::of(bytes))).map(|bytes| bytes.len()))
    }

    pub fn send(&self, bytes: &[u8], fd: Option<BorrowedFd>) -> io::Result<Option<usize>> {
        let fd = fd.map(|fd| fd.try_clone_to_owned()).transpose()?;
        with(|world| world.write(self.0, bytes, fd))
    }

    pub fn receive(&self, bytes: &mut [u8], fd: &mut Option<OwnedFd>) -> io::Result<Option<usize>> {
        *fd = with(|world| world.network.objects[self.0].passed.take()).or(fd.take());
        self.read(ViewMut::of(bytes))
    }
}

#[derive(Debug)]
pub struct Doorbell(Socket);

impl AsRef<Socket> for Doorbell {
    fn as_ref(&self) -> &Socket {
        &self.0
    }
}

impl Doorbell {
    pub fn bind(token: u64) -> io::Result<Self> {
        Socket::listen(Address::Local(token)).map(Self)
    }

    pub fn ring(&self, token: u64) {
        with(|world| world.ring(token));
    }

    pub fn silence(&self) {
        with(|world| world.network.objects[self.0.0].is_rung = false);
    }
}

#[derive(Default)]
pub struct PollSet(Vec<(usize, bool, bool)>);

impl PollSet {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, socket: impl AsRef<Socket>, writing: bool) {
        self.add_for(socket, true, writing);
    }

    pub fn add_descriptor(&mut self, _: BorrowedFd) {
        unreachable!("the simulation has only sockets");
    }

    pub fn add_for(&mut self, socket: impl AsRef<Socket>, reading: bool, writing: bool) {
        self.0.push((socket.as_ref().0, reading, writing));
    }

    pub fn wait(&mut self, _: Option<Duration>) {
        panic!("a simulated thread sleeps by returning to the scheduler");
    }

    pub fn ready(&self) -> Ready {
        with(|world| {
            let is_ready = |&&(id, reading, writing): &&(usize, bool, bool)| {
                (reading && world.network.objects[id].is_readable()) || (writing && world.room(id) > 0)
            };
            Ready(self.0.iter().filter(is_ready).map(|entry| entry.0).collect())
        })
    }
}

pub struct Ready(BTreeSet<usize>);

impl Ready {
    pub fn contains(&self, socket: impl AsRef<Socket>) -> bool {
        self.0.contains(&socket.as_ref().0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
