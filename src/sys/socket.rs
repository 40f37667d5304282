//! Sockets that never block, never raise SIGPIPE and close on exec.

pub use super::address::Address;
use super::process::PrivateFd;
use super::{View, ViewMut};
use rustix::event::Timespec;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use std::collections::HashSet;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

impl Address {
    fn resolve(self) -> io::Result<SocketAddrAny> {
        Ok(match self {
            Self::Local(token) => {
                let mut name = [0; 21];
                write!(&mut name[..], "gxcl-{token:016x}")?;
                SocketAddrUnix::new_abstract_name(&name)?.into()
            }
            Self::Tcp(address) => address.into(),
        })
    }
}

/// `None` where the call would have blocked.
fn unless_blocked<T>(call: impl FnMut() -> rustix::io::Result<T>) -> io::Result<Option<T>> {
    match retry_on_intr(call) {
        Err(Errno::AGAIN) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[derive(Debug)]
pub struct Socket(PrivateFd);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    fn stream(address: &SocketAddrAny) -> io::Result<Self> {
        let socket = net::socket_with(address.address_family(), SocketType::STREAM, FLAGS, None)?;
        if address.address_family() != AddressFamily::UNIX {
            sockopt::set_tcp_nodelay(&socket, true)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        Ok(Self(socket.into()))
    }

    pub fn listen(address: Address) -> io::Result<Self> {
        let address = address.resolve()?;
        let socket = Self::stream(&address)?;
        if address.address_family() == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    /// On every interface, by IPv6 too where the kernel has it.
    pub fn listen_anywhere(port: u16) -> io::Result<Self> {
        match Self::listen(Address::Tcp((Ipv6Addr::UNSPECIFIED, port).into())) {
            Err(cause) if cause.kind() != io::ErrorKind::AddrInUse => {
                Self::listen(Address::Tcp((Ipv4Addr::UNSPECIFIED, port).into()))
            }
            other => other,
        }
    }

    /// Starts to connect. A failure may show only at the first read.
    pub fn connect(address: Address) -> io::Result<Self> {
        let address = address.resolve()?;
        let socket = Self::stream(&address)?;
        match net::connect(&socket, &address) {
            // A port that nobody listens at can be the very one that the kernel picks for the caller.
            Ok(()) | Err(Errno::INPROGRESS) if net::getsockname(&socket).is_ok_and(|own| own == address) => {
                Err(Errno::CONNREFUSED.into())
            }
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        Ok(unless_blocked(|| net::accept_with(self, FLAGS))?.map(|socket| Self(socket.into())))
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        net::getsockname(self).ok()?.try_into().ok()
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        let address: SocketAddr = net::getpeername(self).ok()??.try_into().ok()?;
        Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    /// Whether this is a local socket whose other end is of this process's user, or of root.
    pub fn peer_is_own_user(&self) -> bool {
        super::identity::credentials_at(self.as_fd().as_raw_fd())
            .is_some_and(|peer| peer.uid == 0 || peer.uid == rustix::process::geteuid().as_raw())
    }

    /// Lets the kernel take in `bytes` that nobody is reading yet. Unlike `SO_RCVBUF`, raising the low-water mark for a
    /// moment grows the buffer without fixing its size.
    pub fn make_room_for(&self, bytes: libc::c_int) {
        for mark in [bytes, 1] {
            let (fd, value) = (self.as_fd().as_raw_fd(), (&raw const mark).cast());
            // SAFETY: the option is one int.
            unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size_of_val(&mark) as _) };
        }
    }

    /// Has the kernel probe an idle connection every 10 s, and end it after three probes without an answer.
    pub fn keep_alive(&self) {
        let pause = Duration::from_secs(10);
        let _ = sockopt::set_tcp_keepidle(self, pause)
            .and(sockopt::set_tcp_keepintvl(self, pause))
            .and(sockopt::set_tcp_keepcnt(self, 3))
            .and(sockopt::set_socket_keepalive(self, true));
    }

    /// Whether a read would find anything. Unlike a read, this takes no lock that arriving data needs. A
    /// signal can make it miss something once.
    pub fn is_readable(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the one entry outlives the call.
        unsafe { libc::poll(&mut entry, 1, 0) > 0 }
    }

    /// The bytes sent that the peer's host has not confirmed.
    pub fn unacknowledged(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the request stores one int.
        unsafe { libc::ioctl(self.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    /// Sends what fits of two views, as one.
    pub fn write(&self, parts: [View; 2]) -> io::Result<Option<usize>> {
        // SAFETY: the views are readable, and only the kernel reads the slices.
        let parts = parts.map(|part| IoSlice::new(unsafe { std::slice::from_raw_parts(part.as_ptr(), part.len()) }));
        if parts[1].is_empty() {
            return unless_blocked(|| net::send(self, &parts[0], SendFlags::NOSIGNAL));
        }
        unless_blocked(|| net::sendmsg(self, &parts, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL))
    }

    /// As [`Self::receive`], into a view.
    pub fn read(&self, target: ViewMut) -> io::Result<Option<usize>> {
        // SAFETY: the view is writable, and only the kernel writes the slice.
        let target =
            unsafe { std::slice::from_raw_parts_mut(target.as_mut_ptr().cast::<MaybeUninit<u8>>(), target.len()) };
        unless_blocked(|| net::recv(self, &mut *target, RecvFlags::empty()).map(|(_, bytes)| bytes))
    }

    /// Sends what fits. A local socket can pass a descriptor along with the first byte.
    pub fn send(&self, bytes: &[u8], fd: Option<BorrowedFd>) -> io::Result<Option<usize>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        unless_blocked(|| net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
    }

    /// Receives what has arrived; 0 bytes is the end of the stream.
    pub fn receive(&self, bytes: &mut [u8], fd: &mut Option<OwnedFd>) -> io::Result<Option<usize>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            unless_blocked(|| net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC));
        if let Some(RecvAncillaryMessage::ScmRights(mut fds)) = control.drain().next() {
            *fd = fds.next();
        }
        Ok(received?.map(|message| message.bytes))
    }
}

/// A local datagram socket to sleep on. Unlike a futex it can be awaited together with other sockets, and unlike
/// an eventfd it can be rung by name, so a rank holds one descriptor however many peers it has.
#[derive(Debug)]
pub struct Doorbell(PrivateFd);

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Doorbell {
    pub fn bind(token: u64) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, FLAGS, None)?;
        net::bind(&socket, &Address::Local(token).resolve()?)?;
        Ok(Self(socket.into()))
    }

    /// A ring may be lost when buffers are full, so sleepers also wake on a timer.
    pub fn ring(&self, token: u64) {
        if let Ok(address) = Address::Local(token).resolve() {
            let _ = retry_on_intr(|| net::sendto(self, &[0], SendFlags::NOSIGNAL, &address));
        }
    }

    pub fn silence(&self) {
        // Bounded, since anyone on the host can ring.
        for _ in (0..16).take_while(|_| net::recv(self, &mut [0], RecvFlags::empty()).is_ok()) {}
    }
}

/// Descriptors to sleep on.
#[derive(Default)]
pub struct PollSet(Vec<libc::pollfd>);

impl PollSet {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Watches for input, and for room to write if `writing`.
    pub fn add(&mut self, fd: impl AsFd, writing: bool) {
        self.add_for(fd, true, writing);
    }

    /// For what is not a socket.
    pub fn add_descriptor(&mut self, fd: BorrowedFd) {
        self.add(fd, false);
    }

    pub fn add_for(&mut self, fd: impl AsFd, reading: bool, writing: bool) {
        let events = if reading { libc::POLLIN } else { 0 } | if writing { libc::POLLOUT } else { 0 };
        self.0.push(libc::pollfd { fd: fd.as_fd().as_raw_fd(), events, revents: 0 });
    }

    /// Sleeps until a descriptor is ready, a signal arrives or the time is up.
    pub fn wait(&mut self, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let limit = limit.map(|limit| libc::timespec { tv_sec: limit.tv_sec, tv_nsec: limit.tv_nsec });
        let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the array and the time limit outlive the call. A closed descriptor is only reported.
        unsafe { libc::ppoll(self.0.as_mut_ptr(), self.0.len() as _, limit, std::ptr::null()) };
    }

    pub fn ready(&self) -> Ready {
        Ready(self.0.iter().filter(|entry| entry.revents != 0).map(|entry| entry.fd).collect())
    }
}

/// The descriptors that ended a wait.
pub struct Ready(HashSet<RawFd>);

impl Ready {
    pub fn contains(&self, fd: impl AsFd) -> bool {
        self.0.contains(&fd.as_fd().as_raw_fd())
    }
}
