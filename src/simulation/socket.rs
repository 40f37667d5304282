//! Takes the place of `sys::socket` in the library's unit tests. That module documents each item.

pub use super::address::{Address, Source};
use super::{ConnectionHealth, PathStatistics, View, ViewMut};
use crate::simulation::network::{SocketId, SocketState, listener_name};
use crate::simulation::world::with_world;
use crate::types::mix;
use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

#[derive(Debug)]
pub struct Socket {
    id: SocketId,
}

impl Drop for Socket {
    fn drop(&mut self) {
        with_world(|world| world.close(self.id));
    }
}

impl AsRef<Socket> for Socket {
    fn as_ref(&self) -> &Socket {
        self
    }
}

impl Socket {
    fn with_state<T>(&self, action: impl FnOnce(&mut SocketState) -> T) -> T {
        with_world(|world| action(&mut world.network.sockets[self.id]))
    }

    pub fn listen(address: Address) -> io::Result<Self> {
        Ok(Self { id: with_world(|world| world.bind(address))? })
    }

    pub fn listen_anywhere(port: u16) -> io::Result<Self> {
        Self::listen(listener_name(port))
    }

    pub fn connect(address: Address) -> io::Result<Self> {
        Ok(Self { id: with_world(|world| world.connect(address))? })
    }

    pub fn connect_from(_: Option<Source>, address: Address) -> io::Result<Self> {
        Self::connect(address)
    }

    pub fn listen_on_interface_too(&self, _: SocketAddr, _: u32) -> io::Result<Self> {
        unreachable!("a simulated host has one interface");
    }

    pub fn health(&self) -> ConnectionHealth {
        self.with_state(|socket| match socket.lost_transmissions {
            _ if socket.error.is_some() => ConnectionHealth::Broken,
            0..=3 => ConnectionHealth::Working,
            _ => ConnectionHealth::BackingOff,
        })
    }

    pub fn stop(&self) {
        with_world(|world| world.stop(self.id));
    }

    /// Every caller closes the socket at once, so the reset can leave now.
    pub fn reset_on_close(&self) {
        self.stop();
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        let accepted = self.with_state(|socket| socket.backlog.pop_front());
        Ok(accepted.map(|id| Self { id }))
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.with_state(|socket| match (socket.name, socket.peer) {
            (Some(Address::Tcp(address)), _) => Some(address),
            (_, Some(_)) if socket.is_tcp() => Some((Ipv4Addr::UNSPECIFIED, socket.local_port).into()),
            _ => None,
        })
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.with_state(|socket| socket.remote_address)
    }

    pub fn peer_is_own_user(&self) -> bool {
        self.with_state(|socket| !socket.is_tcp())
    }

    pub fn keep_alive(&self) {}

    /// Only links call this, which is how the network tells them from other connections.
    pub fn grow_receive_buffer(&self, bytes: i32) -> usize {
        self.with_state(|socket| {
            socket.window = bytes as usize;
            socket.is_link = true;
        });
        bytes as usize
    }

    /// Each socket makes up figures of its own, so that the ranks have to agree on some. Half the links count as long.
    pub fn path_statistics(&self) -> Option<PathStatistics> {
        let noise = mix(0, self.id as u64) >> 32;
        let round_trip_micros = if noise.is_multiple_of(2) { 20 } else { 200 };
        self.with_state(|socket| socket.is_tcp()).then_some(PathStatistics {
            shortest_round_trip: Duration::from_micros(round_trip_micros),
            delivery_rate: 1 << (20 + noise % 13),
            delivered_bytes: noise,
            busy_time: Duration::ZERO,
        })
    }

    pub fn is_readable(&self) -> bool {
        self.with_state(|socket| socket.is_readable())
    }

    pub fn unacknowledged(&self) -> usize {
        self.with_state(|socket| socket.send_buffer.len() + socket.discarded_bytes)
    }

    /// Only tests call this. It makes the last `bytes` count as unacknowledged, although a local socket delivers at once.
    pub fn withhold_acknowledgement(&self, bytes: usize) {
        self.with_state(|socket| socket.discarded_bytes = bytes);
    }

    pub fn write(&self, [head, tail]: [View; 2]) -> io::Result<Option<usize>> {
        with_world(|world| {
            let is_link = world.network.sockets[self.id].is_link;
            let mut len = (head.len() + tail.len()).min(world.network.room(self.id));
            if world.network.has_partial_writes && is_link && len > 1 && world.rng.one_in(3) {
                len = world.rng.within(1..len);
            }
            let mut bytes = vec![0; len];
            let head_len = head.len().min(len);
            ViewMut::of(&mut bytes[..head_len]).copy_from(head.clip(0, head_len));
            ViewMut::of(&mut bytes[head_len..]).copy_from(tail.clip(0, len - head_len));
            world.write(self.id, &bytes, None)
        })
    }

    pub fn read(&self, target: ViewMut) -> io::Result<Option<usize>> {
        let Some(bytes) = with_world(|world| world.read(self.id, target.len()))? else { return Ok(None) };
        target.slice(0, bytes.len()).copy_from(View::of(&bytes));
        Ok(Some(bytes.len()))
    }

    pub fn send(&self, bytes: &[u8], fd: Option<BorrowedFd>) -> io::Result<Option<usize>> {
        let fd = fd.map(|fd| fd.try_clone_to_owned()).transpose()?;
        with_world(|world| world.write(self.id, bytes, fd))
    }

    pub fn receive(&self, bytes: &mut [u8], fd: &mut Option<OwnedFd>) -> io::Result<Option<usize>> {
        if let Some(received) = self.with_state(|socket| socket.received_descriptor.take()) {
            *fd = Some(received);
        }
        self.read(ViewMut::of(bytes))
    }
}

#[derive(Debug)]
pub struct Doorbell {
    socket: Socket,
}

impl AsRef<Socket> for Doorbell {
    fn as_ref(&self) -> &Socket {
        &self.socket
    }
}

impl Doorbell {
    pub fn bind(token: u64) -> io::Result<Self> {
        Ok(Self { socket: Socket::listen(Address::Local(token))? })
    }

    pub fn ring(&self, token: u64) {
        with_world(|world| world.ring(token));
    }

    pub fn exists(token: u64) -> io::Result<bool> {
        Ok(with_world(|world| world.network.names.contains_key(&(world.host_of(world.current), Address::Local(token)))))
    }

    pub fn drain(&self) {
        self.socket.with_state(|socket| socket.is_rung = false);
    }
}

struct Interest {
    socket: SocketId,
    reading: bool,
    writing: bool,
}

#[derive(Default)]
pub struct PollSet {
    interests: Vec<Interest>,
}

impl PollSet {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { interests: Vec::with_capacity(capacity) }
    }

    pub fn clear(&mut self) {
        self.interests.clear();
    }

    pub fn add(&mut self, socket: impl AsRef<Socket>, writing: bool) {
        self.interests.push(Interest { socket: socket.as_ref().id, reading: true, writing });
    }

    pub fn add_descriptor(&mut self, _: BorrowedFd) {
        unreachable!("the simulation has only sockets");
    }

    pub fn add_for(&mut self, socket: impl AsRef<Socket>, reading: bool, writing: bool) {
        self.interests.push(Interest { socket: socket.as_ref().id, reading, writing });
    }

    pub fn wait(&mut self, _: Option<Duration>) {
        panic!("a simulated thread sleeps by returning to the scheduler");
    }

    pub fn ready(&self) -> Ready {
        with_world(|world| {
            let mut sockets = BTreeSet::new();
            for &Interest { socket, reading, writing } in &self.interests {
                let can_read = reading && world.network.sockets[socket].is_readable();
                let can_write =
                    writing && (world.network.room(socket) > 0 || world.network.sockets[socket].error.is_some());
                if can_read || can_write {
                    sockets.insert(socket);
                }
            }
            Ready { sockets }
        })
    }
}

pub struct Ready {
    sockets: BTreeSet<SocketId>,
}

impl Ready {
    pub fn contains(&self, socket: impl AsRef<Socket>) -> bool {
        self.sockets.contains(&socket.as_ref().id)
    }

    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty()
    }
}
